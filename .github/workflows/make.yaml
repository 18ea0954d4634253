name: make

on:
  workflow_call:
    inputs:
      targets:
        description: A JSON list. Each item is the arguments of one run of make, on a machine of its own.
        type: string
        required: true
      timeout-minutes:
        type: number
        default: 60

permissions:
  contents: read

jobs:
  make:
    name: ${{ matrix.target }}
    runs-on: ubuntu-24.04
    timeout-minutes: ${{ inputs.timeout-minutes }}
    strategy:
      fail-fast: false
      matrix:
        target: ${{ fromJSON(inputs.targets) }}
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/setup-go@v6
        with:
          # The tools need the newest patch release.
          go-version: "1.26"
          check-latest: true
      - uses: mamba-org/setup-micromamba@v2
      - name: Allow the tests their own network namespaces
        run: sudo sysctl -w kernel.apparmor_restrict_unprivileged_userns=0
      - name: Refresh the package lists, for BIRD and the nodes' programs
        run: sudo apt-get update
      - run: make ${{ matrix.target }}
        env:
          AS_ROOT: sudo -E
