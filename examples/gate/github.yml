# Save as .github/workflows/audit.yml
name: Model audit
on:
  schedule:
    - cron: "17 2 * * *"
  workflow_dispatch:
permissions:
  contents: read
jobs:
  audit:
    runs-on: ubuntu-latest
    timeout-minutes: 60 # keep [run] time_limit below this, so that a hang still gets its reports
    steps:
      - uses: actions/checkout@v4
        with:
          submodules: true
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - run: pip install ./vendor/auditkit
      - run: ./nightly.sh
        env:
          BASELINE: approved
      - if: always()
        run: cat reports/summary.md >> "$GITHUB_STEP_SUMMARY"
      - if: always()
        uses: actions/upload-artifact@v4
        with:
          name: audit-reports
          path: reports
