name: n2v
display_name: n2v
categories: [Image Processing]
contributions:
  commands:
    - id: n2v.widget
      title: Denoise
      python_name: napari_n2v.widget:DenoiseWidget
    - id: n2v.sample_2d
      title: Noisy cells, 2D
      python_name: napari_n2v.files:cells_2d
    - id: n2v.sample_3d
      title: Noisy cells, 3D
      python_name: napari_n2v.files:cells_3d
    - id: n2v.sample_rgb
      title: Noisy cells, RGB
      python_name: napari_n2v.files:cells_rgb
    - id: n2v.sample_line_noise
      title: Cells with line noise
      python_name: napari_n2v.files:line_noise
    - id: n2v.sample_movie
      title: A noisy calcium movie
      python_name: napari_n2v.files:movie
    - id: n2v.read
      title: Open with n2v
      python_name: napari_n2v.files:get_reader
    - id: n2v.write
      title: Save with n2v
      python_name: napari_n2v.files:write
  readers:
    - command: n2v.read
      accepts_directories: true
      filename_patterns: [
        "*.tif", "*.tiff", "*.btf", "*.tf8", "*.tf2", "*.lsm", "*.stk", "*.ome", "*.zarr", "*.png", "*.jpg",
        "*.jpeg", "*.czi", "*.nd2", "*.lif", "*.mrc", "*.map", "*.rec", "*.mrcs", "*.st", "*.ali", "*.dm3", "*.dm4",
        "*.dv", "*.r3d", "*.ims", "*.h5", "*.hdf5", "*.npy"
      ]
  writers:
    - command: n2v.write
      display_name: image with its calibration
      layer_types: [image+]
      filename_extensions: [.ome.tif, .ome.tiff, .tif, .tiff, .ome.zarr, .zarr, .mrc]
  widgets:
    - command: n2v.widget
      display_name: Denoise
  sample_data:
    - {key: 2d, display_name: "Noisy cells, 2D", command: n2v.sample_2d}
    - {key: 3d, display_name: "Noisy cells, 3D", command: n2v.sample_3d}
    - {key: rgb, display_name: "Noisy cells, RGB", command: n2v.sample_rgb}
    - {key: line_noise, display_name: Cells with line noise, command: n2v.sample_line_noise}
    - {key: movie, display_name: A noisy calcium movie, command: n2v.sample_movie}
