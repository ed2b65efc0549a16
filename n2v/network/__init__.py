"""The device profile, the layers and the U-Net. The only place that knows devices."""
