# Finds or installs the programs that tests and benchmarks need. Other scripts source it.
# shellcheck shell=bash

tools="$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)/.tools"
export AWS_EC2_METADATA_DISABLED=true

has() { command -v "$1" >/dev/null; }

# Debian keeps its servers off a user's PATH.
add_debian_paths() {
  local postgres
  postgres=$(printf '%s\n' /usr/lib/postgresql/*/bin | sort -V | tail -n 1)
  PATH="$PATH:$postgres:/usr/sbin"
}

# from_debian PROGRAM PACKAGE...
from_debian() {
  has "$1" && return
  shift
  has apt-get || return
  local apt=(env DEBIAN_FRONTEND=noninteractive apt-get -qq)
  [ "$(id -u)" = 0 ] || apt=(sudo -n "${apt[@]}")
  echo "installing $* from Debian" >&2
  [ -n "${apt_updated:-}" ] || "${apt[@]}" update >&2 || return
  apt_updated=yes
  "${apt[@]}" install -y --no-install-recommends "$@" >/dev/null && add_debian_paths
}

# install_conda PROGRAM PACKAGE. Only the program is linked onto PATH, since one package's
# folder would hide another's programs: Valkey's has a redis-server too.
install_conda() {
  local prefix="$tools/$1"
  if [ ! -x "$prefix/bin/$1" ]; then
    has micromamba || return
    echo "installing $2 from conda-forge into $prefix" >&2
    micromamba create -q -y -p "$prefix" --override-channels -c conda-forge "$2" >&2 || return
  fi
  mkdir -p "$tools/bin" && ln -sf "$prefix/bin/$1" "$tools/bin/$1" && hash -r
}

from_conda() { has "$1" || install_conda "$@"; }

# from_npm PROGRAM PACKAGE@VERSION
from_npm() {
  has "$1" && return
  has npm || return
  echo "installing $2 from npm into $tools/$1" >&2
  npm install --prefix "$tools/$1" --no-package-lock --ignore-scripts --no-audit --no-fund --loglevel=error "$2" >&2 || return
  mkdir -p "$tools/bin" && ln -sf "$tools/$1/node_modules/.bin/$1" "$tools/bin/$1" && hash -r
}

# from_go PROGRAM MODULE@VERSION
from_go() {
  has "$1" && return
  echo "building $2 into $tools/bin" >&2
  GOBIN="$tools/bin" go install "$2" >&2 && hash -r
}

missing() {
  echo "$1 is missing and could not be installed (that takes apt-get as root, micromamba or npm)" >&2
  [ "${CI:-}" != true ]
}

need_postgres() {
  from_debian initdb postgresql || { install_conda initdb postgresql && PATH="$PATH:$tools/initdb/bin"; } || missing PostgreSQL
}

# Sliding windows need 7.2, which is newer than Debian 12's.
need_redis() {
  if ! has redis-server || redis-server --version | grep -Eq 'v=([0-6]\.|7\.[01]\.)'; then
    install_conda redis-server redis-server || missing "Redis 7.2 or later"
  fi
}

# Debian's mysqld is MariaDB under another name.
need_mysql() {
  if ! has mysqld || mysqld --version | grep -q MariaDB; then
    install_conda mysqld mysql-server || missing MySQL
  fi
}

# The demo's stream needs 2.10, which is newer than Debian 12's. The other tests embed the same version.
need_nats() {
  if ! has nats-server || nats-server --version | grep -Eq ' v(1\.|2\.[0-9]\.)'; then
    echo "building nats-server into $tools/bin" >&2
    { go build -C "$tools/.." -o "$tools/bin/nats-server" github.com/nats-io/nats-server/v2 && hash -r; } || missing "NATS 2.10 or later"
  fi
}

need_servers() {
  need_postgres
  from_debian pg_repack "postgresql-$(initdb --version | grep -Eo '[0-9]+' | head -n 1)-repack" || missing pg_repack
  from_debian pgbouncer pgbouncer || missing PgBouncer
  from_debian mariadbd mariadb-server || missing MariaDB
  need_mysql
  from_conda weed seaweedfs || missing SeaweedFS
  from_conda minio minio-server || missing MinIO
  from_npm azurite-blob azurite@3.35.0 || missing Azurite
  from_go fake-gcs-server github.com/fsouza/fake-gcs-server@v1.56.1 || missing fake-gcs-server
  need_nats
  need_redis
  from_conda valkey-server valkey-server || missing Valkey
  from_conda mongod mongodb || missing MongoDB
  from_conda temporal temporalio-cli || missing Temporal
  from_debian chromium chromium || missing Chromium
}

PATH="$tools/bin:$PATH"
add_debian_paths
