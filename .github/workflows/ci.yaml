name: CI

on:
  push:
    branches: [main]
    tags: ["v*"]
  pull_request:
  workflow_dispatch:

permissions:
  contents: read

jobs:
  make:
    uses: ./.github/workflows/make.yaml
    with:
      targets: '["test interrupted", "race", "e2e", "nodes", "lint"]'

  # Nothing is published until this has passed. To try it before tagging, start the workflow by hand.
  verify:
    if: github.ref_type == 'tag' || github.event_name == 'workflow_dispatch'
    uses: ./.github/workflows/make.yaml
    with:
      targets: '["verify"]'
      timeout-minutes: 360

  dist:
    if: github.ref_type == 'tag'
    needs: [make, verify]
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/setup-go@v6
        with:
          go-version: "1.26"
          check-latest: true
      - run: make dist
        env:
          VERSION: ${{ github.ref_name }}
      - uses: actions/upload-artifact@v7
        with:
          name: dist
          path: dist/
          if-no-files-found: error

  # This is a job of its own, so that a third party's action does not run where the archives are built.
  sbom:
    needs: dist
    runs-on: ubuntu-24.04
    timeout-minutes: 10
    steps:
      - uses: actions/download-artifact@v8
        with:
          name: dist
      - name: Unpack the programs, each of which lists its Go modules
        run: |
          mkdir programs
          for archive in ./*.tar.gz; do tar -xzf "$archive" -C programs; done
          unzip -q programs/offramp-function_*/function.zip -d programs/function
      - uses: anchore/sbom-action@v0
        with:
          path: programs
          format: spdx-json
          output-file: offramp.spdx.json
          upload-artifact: false
          upload-release-assets: false
      - uses: actions/upload-artifact@v7
        with:
          name: sbom
          path: offramp.spdx.json
          if-no-files-found: error

  # Only this job may write to the repository, and it runs none of the project's code.
  release:
    needs: [dist, sbom]
    runs-on: ubuntu-24.04
    timeout-minutes: 10
    permissions:
      contents: write
      id-token: write
      attestations: write
    steps:
      - uses: actions/download-artifact@v8
        with:
          name: dist
      - uses: actions/download-artifact@v8
        with:
          name: sbom
      - run: sha256sum --check SHA256SUMS
      - name: Attest the archives' provenance
        uses: actions/attest@v4
        with:
          subject-checksums: SHA256SUMS
      - name: Attest their SBOM
        uses: actions/attest@v4
        with:
          subject-checksums: SHA256SUMS
          sbom-path: offramp.spdx.json
      - name: Publish the archives
        env:
          GH_TOKEN: ${{ github.token }}
          GH_REPO: ${{ github.repository }}
          TAG: ${{ github.ref_name }}
          PRERELEASE: ${{ contains(github.ref_name, '-') }}
        run: |
          # A release that was made on GitHub's page exists already, and has no archives yet.
          if gh release view "$TAG" >/dev/null 2>&1; then
            gh release upload "$TAG" ./*.tar.gz SHA256SUMS offramp.spdx.json
          else
            gh release create "$TAG" ./*.tar.gz SHA256SUMS offramp.spdx.json --verify-tag --generate-notes --prerelease="$PRERELEASE"
          fi
