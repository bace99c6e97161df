# Brings the other ops of a dispatch into the tiles of its root.

rule fuse_producer: exact in dispatch
  v if name(v) == "tiles" for x in inputs(v) if is_structured(x) and can_fuse(x) => fuse(v, x)
