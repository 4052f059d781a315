# The classic ImageNet layout: shardmill build photos out --spec examples/imagenet.yaml
format: jpeg
shards: 8
file_name: "{split}-{index:05d}-of-{total:05d}"
features:
  image/encoded: {type: image}
  image/format: {type: text, constant: JPEG}
  image/class/label: {type: label}
  image/class/text: {type: text, of: label}
  image/filename: {type: text, of: filename}
  image/height: {type: image_size, of: height}
  image/width: {type: image_size, of: width}
