# Makes root.img from the unpacked Debian in $1, the folder `test`, and the agent in $2.
cp -a "$1" root
mv test root/test
cp "$2" root/test/agent.sh
cd root
mkdir -p dev proc run sys tmp var/log var/tmp var/lib/dpkg/info var/lib/dpkg/updates
chmod 1777 tmp var/tmp
chown -R 0:0 .
chmod 755 .
touch var/lib/dpkg/status
echo root:x:0:0::/:/bin/sh >etc/passwd
echo root:x:0: >etc/group
echo 0123456789abcdef0123456789abcdef >etc/machine-id

# Emulation makes each service cost a second, and the journal is the only one that the tests need.
rm -r usr/lib/systemd/system/*.wants usr/lib/systemd/system-generators
cat >etc/systemd/system/agent.service <<END
[Unit]
Wants=systemd-journald.service
After=systemd-journald.service
[Service]
ExecStart=/bin/sh /test/agent.sh
END
cd ..
mke2fs -q -t ext4 -O ^has_journal -d root root.img 2G
rm -r root
