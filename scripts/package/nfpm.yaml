# Read by scripts/package.sh, in the folder where it has staged these files.
name: tensorfs
arch: ${ARCH}
version: ${VERSION}
section: utils
maintainer: tensorfs maintainers
description: |-
  Mount a model file as a directory of raw tensors
  Each tensor is a file of raw bytes, beside a JSON file with its dtype and shape.
depends: [fuse3]
rpm:
  buildhost: localhost
contents:
  - {src: tensorfs, dst: /usr/bin/tensorfs}
  - {src: tensorfs.1.gz, dst: /usr/share/man/man1/tensorfs.1.gz}
  - {src: completion.bash, dst: /usr/share/bash-completion/completions/tensorfs}
  - {src: completion.fish, dst: /usr/share/fish/vendor_completions.d/tensorfs.fish}
  - {src: completion.zsh, dst: /usr/share/zsh/vendor-completions/_tensorfs, packager: deb}
  - {src: completion.zsh, dst: /usr/share/zsh/site-functions/_tensorfs, packager: rpm}
  - {src: NOTICES, dst: /usr/share/doc/tensorfs/copyright, packager: deb}
  - {src: NOTICES, dst: /usr/share/licenses/tensorfs/NOTICES, packager: rpm, type: license}
