# From the repository's root:  micromamba create -f environment.yml   (or: conda env create)
name: maml-analysis
channels: [conda-forge]
dependencies:
  - python=3.11
  - pip
  - pip:
      - --constraint constraints.txt
      - --editable .[dev]
