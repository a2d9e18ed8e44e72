.PHONY: image test-cluster

IMAGE ?= cxr-curriculum:0.1.0

image:
	docker build --file cluster/Dockerfile --tag $(IMAGE) .

# The namespaces hold only the loopback device, and end every process that the tests start.
test-cluster: install
	unshare --map-root-user --net --pid --fork --kill-child --mount-proc \
		sh -c 'ip link set lo up && $(BIN)/pytest -m slow --capture=no tests/cluster'
