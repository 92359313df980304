# Add to .gitlab-ci.yml, and create a pipeline schedule.
model-audit:
  image: python:3.11
  rules:
    - if: $CI_PIPELINE_SOURCE == "schedule"
  timeout: 1h # keep [run] time_limit below this, so that a hang still gets its reports
  variables:
    GIT_SUBMODULE_STRATEGY: normal
    BASELINE: approved
  script:
    - pip install ./vendor/auditkit
    - ./nightly.sh
  artifacts:
    when: always
    paths:
      - reports
    reports:
      junit: reports/junit.xml
