features:
  image: {type: image, format: png}
  thumbnail: {type: image, size: 8x6, quality: 70, filter: cubic}
  raw: {type: pixels}
  channels: {type: image_size, of: channels}
  class: {type: text, of: label}
  file: {type: text, of: filename}
  origin: {type: text, constant: camera}
  note: {type: text, column: note}
  visits: {type: number, column: visits, dtype: float32}
  odd: {type: attributes, columns: [fold]}
  label: {type: label}
