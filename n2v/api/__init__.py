"""The public calls, and the one job behind them."""
