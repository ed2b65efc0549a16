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
      python_name: napari_n2v.samples:cells_2d
    - id: n2v.sample_3d
      title: Noisy cells, 3D
      python_name: napari_n2v.samples:cells_3d
    - id: n2v.sample_rgb
      title: Noisy cells, RGB
      python_name: napari_n2v.samples:cells_rgb
    - id: n2v.sample_line_noise
      title: Cells with line noise
      python_name: napari_n2v.samples:line_noise
  widgets:
    - command: n2v.widget
      display_name: Denoise
  sample_data:
    - {key: 2d, display_name: "Noisy cells, 2D", command: n2v.sample_2d}
    - {key: 3d, display_name: "Noisy cells, 3D", command: n2v.sample_3d}
    - {key: rgb, display_name: "Noisy cells, RGB", command: n2v.sample_rgb}
    - {key: line_noise, display_name: Cells with line noise, command: n2v.sample_line_noise}
