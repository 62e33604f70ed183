#!/bin/sh
# Generates configure and Makefile.in.
set -eu
cd "$(dirname "$0")"
exec autoreconf --install
