# shellcheck shell=bash disable=SC2034 # The suites use it.
# What the two suites of upstream's fabtests share.
run=$(dirname "${BASH_SOURCE[0]}")/run

# The list of tests is part of the download, so a quick run can count them only as one.
if [[ ${XE_LEVEL:-normal} == quick ]]; then
  # shellcheck source=scripts/lib/suite.sh
  . "$(dirname "${BASH_SOURCE[0]}")/../../scripts/lib/suite.sh"
  skip "upstream's fabtests (${0##*/})" "--quick downloads nothing"
  finish
fi
