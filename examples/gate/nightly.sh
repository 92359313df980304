#!/bin/sh
# Run from the folder that holds audit.toml. The exit code is the verdict.
set -eu
set -- audit.toml --out result \
  --junit reports/junit.xml --markdown reports/summary.md --json reports/verdict.json
if [ -n "${BASELINE:-}" ]; then
  set -- "$@" --baseline "$BASELINE" --trust certificates/author.pem \
    --trust certificates/reviewer.pem --require approver=certificates/approver.pem
fi
exec auditkit check "$@"
