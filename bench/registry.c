/* The commands and workloads of fabctx-bench. */
#include "harness/registry.h"

extern const struct command info_command, latency_command, rate_command, bandwidth_command,
    put_command, get_command, atomic_command, am_command, overhead_command, peers_command,
    timeouts_command, idle_command, check_command, register_command, jacobi_command,
    clients_command, threads_command, matching_command;

const struct command *const commands[] = {&info_command,
                                          &latency_command,
                                          &rate_command,
                                          &bandwidth_command,
                                          &threads_command,
                                          &matching_command,
                                          &put_command,
                                          &get_command,
                                          &atomic_command,
                                          &am_command,
                                          &overhead_command,
                                          &peers_command,
                                          &clients_command,
                                          &timeouts_command,
                                          &idle_command,
                                          &register_command,
                                          &jacobi_command,
                                          &check_command,
                                          NULL};

extern const struct workload probe_workload, info_workload, endpoint_workload, am_workload,
    libfabric_workload, peers_workload, check_workload, check_gpu_workload, find_gpu_workload,
    register_workload, clients_workload, matching_workload;

const struct workload *const workloads[] = {&probe_workload,
                                            &info_workload,
                                            &endpoint_workload,
                                            &am_workload,
                                            &libfabric_workload,
                                            &peers_workload,
                                            &clients_workload,
                                            &check_workload,
                                            &check_gpu_workload,
                                            &find_gpu_workload,
                                            &register_workload,
                                            &matching_workload,
                                            NULL};
