#!/usr/bin/env bash
# Puts Kafka's and Storm's jars into the folder given, and Mosquitto and Chromium on the system.
set -euo pipefail
folder=$(realpath -m "$1")

missing=()
command -v mvn > /dev/null || missing+=(maven)
command -v javac > /dev/null || missing+=(default-jdk-headless)
command -v chromium > /dev/null || missing+=(chromium)
PATH=$PATH:/usr/sbin command -v mosquitto > /dev/null || missing+=(mosquitto)
if ((${#missing[@]})); then
    as_root=$( ((EUID)) && echo sudo || true)
    $as_root apt-get update -qq
    $as_root env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq "${missing[@]}"
fi

# Maven ends before the optimizing compiler would pay off.
export MAVEN_OPTS="-XX:TieredStopAtLevel=1 ${MAVEN_OPTS:-}"

if [[ ! -e $folder/kafka/installed ]]; then
    mvn -q -B -f "$(dirname "$0")/pom.xml" -DoutputDirectory="$folder/kafka" \
        org.apache.maven.plugins:maven-dependency-plugin:3.6.1:copy-dependencies
    touch "$folder/kafka/installed"
fi

# The scheduler is built every time, since its source may have changed.
scheduler=$(dirname "$0")/../../integrations/storm
rm -rf "$folder/storm"
mvn -q -B -f "$scheduler/pom.xml" -DoutputDirectory="$folder/storm" \
    package org.apache.maven.plugins:maven-dependency-plugin:3.6.1:copy-dependencies
cp "$scheduler/target/anabranch-storm.jar" "$folder/storm"
