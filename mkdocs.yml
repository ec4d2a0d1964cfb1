site_name: brittle
theme: readthedocs
validation:
  anchors: warn
  omitted_files: warn
nav:
  - index.md
  - Guides: [example.md, auditing.md, report.md, inputs.md, networks.md, onnx.md, logs.md, hardening.md, gating.md, fleet.md, detecting.md, cluster.md]
  - Methods: [methods/faults.md, methods/clone.md, methods/timing.md, methods/transfer.md, methods/perturb.md, methods/crop.md, methods/harden.md, methods/byzantine.md, methods/detection.md]
  - Papers: [papers/imitation.md, papers/byzantine.md]
  - Reference: [options.md, results.md, python.md, api.md, measurements.md, speed.md, architecture.md, changelog.md]
