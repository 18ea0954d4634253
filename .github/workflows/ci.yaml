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
      - uses: actions/upload-artifact@v4
        with:
          name: dist
          path: dist/
          if-no-files-found: error

  # Only this job may write to the repository, and it runs none of the project's code.
  release:
    needs: dist
    runs-on: ubuntu-24.04
    timeout-minutes: 10
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v5
        with:
          name: dist
      - run: sha256sum --check SHA256SUMS
      - name: Publish the archives
        env:
          GH_TOKEN: ${{ github.token }}
          GH_REPO: ${{ github.repository }}
          TAG: ${{ github.ref_name }}
          PRERELEASE: ${{ contains(github.ref_name, '-') }}
        run: |
          # A release that was made on GitHub's page exists already, and has no archives yet.
          if gh release view "$TAG" >/dev/null 2>&1; then
            gh release upload "$TAG" ./*.tar.gz SHA256SUMS
          else
            gh release create "$TAG" ./*.tar.gz SHA256SUMS --verify-tag --generate-notes --prerelease="$PRERELEASE"
          fi
