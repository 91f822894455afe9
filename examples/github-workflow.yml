# Gate an ONNX model on a GitHub runner without a GPU. Copy this to .github/workflows/ortdiff.yml
# and fill in the values under `env`.
name: ortdiff

on:
  pull_request:
  push:
    branches: [main]

permissions:
  contents: read

env:
  # ortdiff is not on PyPI. Give its git URL, pinned to a commit, or the path of a copy in your repository.
  ORTDIFF_SOURCE: git+https://HOST/OWNER/ortdiff.git@COMMIT
  MODEL: model.onnx
  INPUTS: inputs.npz

jobs:
  compare:
    name: ortdiff (${{ matrix.target }})
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    strategy:
      fail-fast: false
      matrix:
        # wgpu is quick and tests the arithmetic. web tests onnxruntime-web in the runner's Chrome, or for a
        # float16 or q4f16 model in its Firefox, which computes on the software adapter that is installed below.
        # Name what your application loads, with its release, as in web-jsep@1.27.0 or transformers.js@3.8.1.
        target: [wgpu, web]
    steps:
      - uses: actions/checkout@v4
        with:
          lfs: true

      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"

      - name: Install a software WebGPU adapter and ortdiff
        run: |
          sudo apt-get update
          sudo apt-get install -y --no-install-recommends mesa-vulkan-drivers libvulkan1
          python -m pip install "$ORTDIFF_SOURCE"
          ortdiff doctor

      # Add --fail-on hazard to fail on what is right here but may be wrong on a real GPU,
      # or --baseline FILE to accept known drift. An ortdiff.toml in the repository is read too.
      - name: Compare
        env:
          TARGET: ${{ matrix.target }}
        run: |
          mkdir -p reports
          ortdiff "$MODEL" --inputs "$INPUTS" --target "$TARGET" \
            --markdown "$GITHUB_STEP_SUMMARY" \
            --json reports/report.json --html reports/report.html --junit reports/junit.xml

      - uses: actions/upload-artifact@v4
        if: ${{ !cancelled() }}
        with:
          name: ortdiff-${{ matrix.target }}
          path: reports
