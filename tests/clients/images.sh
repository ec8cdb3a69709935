# shellcheck shell=bash
# The CAs, their servers and the images. An image is a layer over the cache, which stays as it was.
# shellcheck disable=SC2154,SC2034

# One CA and one server each. Only the policy's is injected; the image has each of the next six in one place only.
declare -A port=([policy]=4430 [system]=4431 [jdk]=4432 [certifi]=4433 [grpc]=4434 [conda]=4435 [variable]=4436
  [added]=4437 [stranger]=4438)

make_cas() (
  key=(-newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 365)
  mkdir "$ca" && cd "$ca" || exit
  for name in "${!port[@]}"; do
    openssl req -x509 "${key[@]}" -subj "/CN=$name" -addext keyUsage=critical,keyCertSign -keyout ca.key -out "$name.pem"
    openssl req -x509 "${key[@]}" -subj /CN=localhost -CA "$name.pem" -CAkey ca.key -keyout "$name.key" -out "$name.crt" \
      -addext basicConstraints=CA:false -addext subjectAltName=DNS:localhost
  done 2>/dev/null
)

start_servers() {
  local name servers=()
  for name in "${!port[@]}"; do servers+=("$name=${port[$name]}"); done
  ip link set lo up
  "$cache/extra/opt/node/bin/node" "$here/server.js" "$ca" "${servers[@]}" &
  for _ in {1..600}; do
    (: <>"/dev/tcp/127.0.0.1/${servers[-1]#*=}") 2>/dev/null && return
    sleep 0.1
  done
  fail "the servers did not start"
}

# mount_image LOWER: makes $image a new, writable layer over those.
mount_image() {
  image=$(mktemp -d "$dir/image.XXXX")
  install -d "$image"{.changes,.scratch}
  mount -t overlay image -o "lowerdir=$1,upperdir=$image.changes,workdir=$image.scratch" "$image"
  image_env=(PATH=/usr/sbin:/usr/bin HOME=/tmp) image_user=0
}

# build COMMAND...: runs in the image itself, as a Dockerfile's RUN does.
build() {
  mount -t proc proc "$image/proc"
  env -i "${image_env[@]}" chroot "$image" "$@" </dev/null
  umount "$image/proc"
}

# Makes the layers that the tests share: the test's tools, and Debian's system store with one more root.
make_layers() {
  echo "127.0.0.1 localhost" >"$work/hosts"
  install -D -t "$work/tools/usr/bin" "$here"/{probe,follow}
  install -D -m 644 -t "$work/tools/srv/ca" "$ca"/*.pem
  mount_image "$cache/debian"
  cp "$ca/system.pem" "$image/usr/local/share/ca-certificates/system.crt"
  build update-ca-certificates >"$work/log" 2>&1
  cp "$image"/etc/ssl/certs/{ca-certificates.crt,java/cacerts} "$work"
  umount "$image" && mv "$image.changes" "$work/system"
}

# debian [PACKAGE]...: Debian's real packages, and those folders of the cache's /opt. The first comes first on PATH.
debian() {
  local hidden folder path=
  hidden=$(mktemp -d "$dir/hidden.XXXX") && install -d "$hidden" "$hidden/opt"
  # The helper looks for stores all over /opt, so the rest is hidden, by overlayfs's mark for a deleted file.
  for folder in "$cache"/extra/opt/*; do
    [[ " programs $* " == *" ${folder##*/} "* ]] || mknod "$hidden/opt/${folder##*/}" c 0 0
  done
  mount_image "$hidden:$work/tools:$work/system:$cache/extra:$cache/debian"
  for folder; do path+=/opt/$folder/bin:; done
  image_env[0]=PATH=$path/usr/sbin:/usr/bin
  [[ " $* " != *" python "* ]] || image_env+=(PYTHONPATH=/opt/python)
}

# Debian without ca-certificates.
slim() { mount_image "$work/tools:$cache/slim"; }

# stand_in FAMILY: nothing but that family's store.
stand_in() {
  mkdir -p "$dir/empty"
  mount_image "$dir/empty"
  lay_out "$1"
}

# with_programs FAMILY [PACKAGE]...: that family's store, with Debian's programs to read it.
with_programs() {
  debian "${@:2}"
  rm -r "$image"/{etc/ssl/certs,etc/ca-certificates*,usr/{,local/}share/ca-certificates,usr/sbin/update-ca-certificates}
  rm "$image"/usr/bin/{apt,apt-get,dpkg}
  lay_out "$1"
  ln -sf /etc/pki/tls/cert.pem "$image/usr/lib/ssl/cert.pem"
  find "$image/usr/lib/jvm" -name cacerts -exec ln -sf /etc/pki/java/cacerts {} \;
}

lay_out() {
  local folder
  "$here/../testbed/layout" "$1" "$image" "$work/ca-certificates.crt" "$work/cacerts"
  # p11-kit leaves the folders that it writes like this, which keeps out a root without capabilities too.
  for folder in "$image"/{etc/pki/ca-trust/extracted/pem/directory-hash,var/lib/ca-certificates/{pem,openssl}}; do
    [[ ! -d $folder ]] || chmod 555 "$folder"
  done
}

# red_hat [PACKAGE]...: with the real p11-kit set to that family's source folders, and the steps of its update tool.
red_hat() {
  with_programs rhel "$@"
  sed -i 's|^x-init-reserved:.*|& paths=/etc/pki/ca-trust/source:/usr/share/pki/ca-trust-source|' \
    "$image/usr/share/p11-kit/modules/p11-kit-trust.module"
  install /dev/stdin "$image/usr/bin/update-ca-trust" <<'END'
#!/bin/sh -e
extract() { trust extract --overwrite --filter=ca-anchors --purpose=server-auth --format="$1" "/etc/pki/ca-trust/extracted/$2"; }
extract openssl-bundle openssl/ca-bundle.trust.crt
extract pem-bundle pem/tls-ca-bundle.pem
extract java-cacerts java/cacerts
extract pem-directory-hash pem/directory-hash
END
}

# append_root CA FILE
append_root() { { echo && cat "$ca/$1.pem"; } >>"$image$2"; }

# import_root CA FILE: adds to a Java truststore in the format that it has, or makes one.
import_root() { build keytool -importcert -noprompt -storepass changeit -alias "$1" -file "/srv/ca/$1.pem" -keystore "$2"; }

# hashed_folder CA FOLDER
hashed_folder() {
  install -D -m 644 -t "$image$2" "$ca/$1.pem"
  openssl rehash "$image$2"
}

# own_cacerts JDK: the path of the truststore that came with it.
own_cacerts() { (cd "$image" && find "opt/$1" -type f -name cacerts -printf '/%p\n'); }
