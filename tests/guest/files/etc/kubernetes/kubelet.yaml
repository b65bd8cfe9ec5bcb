apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
cgroupDriver: systemd
containerRuntimeEndpoint: unix:///run/containerd/containerd.sock
enableServer: false
authentication: {webhook: {enabled: false}}
authorization: {mode: AlwaysAllow}
makeIPTablesUtilChains: false
resolvConf: ""
# Nothing may be measured, evicted or collected: the emulated processor is needed for the pods.
localStorageCapacityIsolation: false
evictionHard: {memory.available: "0%"}
imageGCHighThresholdPercent: 100
runtimeRequestTimeout: 15m
