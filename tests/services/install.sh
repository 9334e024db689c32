#!/usr/bin/env bash
# Puts Kafka's and Storm's jars into the folder given, promtool too, and the other servers on the system.
set -euo pipefail
folder=$(realpath -m "$1")

missing=()
command -v mvn > /dev/null || missing+=(maven)
command -v javac > /dev/null || missing+=(default-jdk-headless)
command -v chromium > /dev/null || missing+=(chromium)
PATH=$PATH:/usr/sbin command -v mosquitto > /dev/null || missing+=(mosquitto)
compgen -G '/usr/lib/postgresql/*/bin/initdb' > /dev/null || missing+=(postgresql)
as_root=$( ((EUID)) && echo sudo || true)
if ((${#missing[@]})) || [[ ! -e $folder/promtool ]]; then
    $as_root apt-get update -qq
fi
if ((${#missing[@]})); then
    # Chromium's recommendations bring in Avahi, a server that would announce itself to the network.
    $as_root env DEBIAN_FRONTEND=noninteractive \
        apt-get install -y -qq --no-install-recommends "${missing[@]}"
fi

# Unpacked and not installed, since the package would start a server.
if [[ ! -e $folder/promtool ]]; then
    mkdir -p "$folder"
    (
        cd "$(mktemp -d)"
        apt-get download -qq promtool 2> /dev/null || apt-get download -qq prometheus
        dpkg-deb --extract ./*.deb .
        mv usr/bin/promtool "$folder"
        rm -r "$PWD"
    )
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
