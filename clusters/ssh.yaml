# Ray's cluster launcher, on machines that you reach by SSH. Fill in the addresses and the user,
# and from the root of the checkout:
#
#     ray get-auth-token --generate >/dev/null
#     ray up clusters/ssh.yaml
#
# The launcher takes the machines for its own: `ray up` and `ray down` end every Ray that this user
# runs on them.

cluster_name: raysim

provider:
  type: local
  head_ip: 192.0.2.10
  worker_ips: [192.0.2.11, 192.0.2.12]

auth:
  ssh_user: ubuntu
  # The head logs in to the workers with it, so the launcher copies it there.
  ssh_private_key: ~/.ssh/raysim-cluster

file_mounts:
  ~/raysim: .
  ~/.ray/auth_token: ~/.ray/auth_token
rsync_exclude: ["**/.git", "**/.venv", "**/runs"]

setup_commands:
  - chmod 600 ~/.ray/auth_token
  - test -x ~/raysim-env/bin/pip || python3 -m venv ~/raysim-env
  - cd ~/raysim && ~/raysim-env/bin/pip install --quiet --constraint constraints.txt '.[cluster,privacy]'
  # The launcher's own commands look for `ray` on the path that ~/.bashrc sets.
  - grep -q raysim-env ~/.bashrc || echo 'export PATH=~/raysim-env/bin:$PATH' >> ~/.bashrc

head_start_ray_commands:
  - ray stop
  - >-
    ray start --head --port=6379 --disable-usage-stats --labels=site=core
    --autoscaling-config=~/ray_bootstrap_config.yaml

worker_start_ray_commands:
  - ray stop
  - ray start --address=$RAY_HEAD_IP:6379 --disable-usage-stats --labels=site=edge
