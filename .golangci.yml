version: "2"
run:
  build-tags: [reconnect, ownkafka]
linters:
  default: standard
  enable:
    - bodyclose
    - copyloopvar
    - depguard
    - durationcheck
    - errorlint
    - exhaustive
    - gocritic
    - misspell
    - modernize
    - nilerr
    - noctx
    - nolintlint
    - revive
    - unconvert
    - unparam
    - usetesting
  settings:
    depguard:
      rules:
        library: # what users of the root package compile
          files: ["!$test", "!**/internal/cli/**", "!**/internal/demo/**", "!**/cmd/**", "!**/internal/logintest/**", "!**/millracetest/**", "!**/schemaregistry/**", "!**/tests/**"]
          deny:
            - pkg: github.com/twmb
            - pkg: github.com/spf13
            - pkg: github.com/schollz
        aws: # only programs that ask for MSK IAM compile the SDK
          files: ["!$test", "!**/mskiam/**"]
          deny:
            - pkg: github.com/aws
    exhaustive:
      default-signifies-exhaustive: true
    nolintlint:
      require-explanation: true
      require-specific: true
issues:
  max-issues-per-linter: 0
  max-same-issues: 0
