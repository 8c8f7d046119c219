version: "2"

linters:
  default: standard
  enable:
    - bodyclose
    - errorlint
    - gocritic
    - lll
    - misspell
    - nilnesserr
    - nolintlint
    - revive
    - unconvert
  settings:
    lll:
      line-length: 120
      tab-width: 4
    nolintlint:
      require-explanation: true
      require-specific: true
  exclusions:
    presets:
      - std-error-handling # unchecked Close, Remove and printing

issues:
  max-issues-per-linter: 0
  max-same-issues: 0
