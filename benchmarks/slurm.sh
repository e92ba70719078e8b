#!/bin/sh
# Runs deploy/slurm.py on a one-node Slurm, and compares its results with those of a local run.
# Needs root, Debian's slurmctld, slurmd, slurm-client and munge, and gwasprio_dask[slurm] on PATH.
set -eu

# In its own namespaces only the loopback interface exists, and every daemon exits with this script.
[ $$ = 1 ] || exec unshare --net --uts --pid --fork --mount-proc sh "$0"
hostname localhost
ip link set lo up
ip addr add 127.0.0.2/8 dev lo # with 127.0.0.1 alone, Slurm cannot resolve localhost

deploy=$(realpath "$(dirname "$0")/../deploy")
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"

export SLURM_CONF="$work/slurm.conf"
cat >slurm.conf <<END
ClusterName=loopback
SlurmctldHost=localhost(127.0.0.1)
SlurmUser=root
AuthInfo=socket=$work/munge.sock
StateSaveLocation=$work
SlurmdSpoolDir=$work
SlurmctldPidFile=$work/slurmctld.pid
SlurmdPidFile=$work/slurmd.pid
ProctrackType=proctrack/linuxproc
MailProg=/bin/true
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SlurmdParameters=config_overrides
NodeName=localhost NodeAddr=127.0.0.1 CPUs=2 RealMemory=8000
PartitionName=all Nodes=localhost Default=YES State=UP
END
mungekey --keyfile=munge.key
munged --force --origin=127.0.0.1 --key-file="$work/munge.key" --socket="$work/munge.sock" \
    --pid-file="$work/munge.pid" --log-file="$work/munge.log" --seed-file="$work/munge.seed"
slurmctld -D >slurmctld.log 2>&1 &
slurmd -D -N localhost >slurmd.log 2>&1 &

gwasprio simulate . --variants 50000 --replicates 2 >/dev/null
cat >traits.toml <<END
lake = "on-slurm"
gene_sets = "gene_sets.gmt"
scores = "active.bed"
[[trait]]
files = "study_*.tsv.gz"
END
python "$deploy/slurm.py" traits.toml --jobs 2 --cores 1 --memory 2GiB --interface lo
gwasprio run --config traits.toml --lake on-driver --no-report 2>/dev/null

for lake in on-slurm on-driver; do
    gwasprio sql $lake "SELECT count(*), bit_xor(hash(results)) FROM results" --out $lake.csv
done
cmp on-slurm.csv on-driver.csv
echo "ok | $(grep -l 'Registered to: *tls://' slurm-*.out | wc -l) Slurm jobs over TLS gave the same results as a local run"
