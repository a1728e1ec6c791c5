#!/bin/sh
# As root, run the images' install script, and then the acceptance tests against what it
# installed, in a Debian 13 chroot: test-in-debian-13.sh CHROOT_DIR [PYTEST_ARGUMENTS...]
set -eu
root=$1
shift
[ -e "$root/etc/debian_version" ] || debootstrap --variant=minbase trixie "$root"
printf '#!/bin/sh\nexit 101\n' >"$root/usr/sbin/policy-rc.d" # Start no services.
chmod +x "$root/usr/sbin/policy-rc.d"
cp /etc/resolv.conf /etc/hosts "$root/etc/"
cp /etc/ssl/certs/ca-certificates.crt "$root/host-authorities.crt"
rm -rf "$root/source"
git clone --quiet "$(dirname "$0")/.." "$root/source"

# The mounts are private to this command, and end with it.
# shellcheck disable=SC2016
exec unshare --mount sh -ec 'mount -t proc proc "$0/proc"; mount --rbind /dev "$0/dev"; exec chroot "$0" "$@"' "$root" \
    env -i PATH=/usr/sbin:/usr/bin:/usr/local/bin HOME=/root LANG=C.UTF-8 CI=true PIP_CERT=/host-authorities.crt \
    sh -ec '
    cd /source
    docker/install.sh /source cpu orthanc
    docker/install.sh /source cpu
    apt-get install -qq -y --no-install-recommends dcmtk postgresql gcc libc6-dev libssl-dev
    /opt/firstread/bin/pip install -q -c constraints.txt pytest hypothesis psutil pydicom-data \
        trustme standardwebhooks pyjpegls
    cd tests/acceptance
    /opt/firstread/bin/pytest test_orthanc.py test_orthanc_lifecycle.py test_listener.py \
        test_destinations.py test_faults.py test_commands.py test_upgrade.py test_series.py "$@"' sh "$@"
