#!/usr/bin/env bash
# Puts Flink's jars into the folder given. Run it after install.sh, which brings Maven and Java.
set -euo pipefail
folder=$(realpath -m "$1")/flink

if [[ ! -e $folder/installed ]]; then
    mvn -q -B -f "$(dirname "$0")/flink/pom.xml" -DoutputDirectory="$folder" \
        org.apache.maven.plugins:maven-dependency-plugin:3.6.1:copy-dependencies
    touch "$folder/installed"
fi
