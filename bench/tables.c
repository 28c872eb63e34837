/* The commands and drivers of fabctx-bench. */
#include "frame/tables.h"

extern const struct command info_command, latency_command, rate_command, bandwidth_command,
    put_command, get_command, atomic_command, am_command, overhead_command, peers_command,
    timeouts_command, idle_command, check_command, register_command, jacobi_command;

const struct command *const commands[] = {
    &info_command,     &latency_command, &rate_command,     &bandwidth_command,
    &put_command,      &get_command,     &atomic_command,   &am_command,
    &overhead_command, &peers_command,   &timeouts_command, &idle_command,
    &register_command, &jacobi_command,  &check_command,    NULL};

extern const struct driver probe_driver, info_driver, endpoint_driver, am_driver, libfabric_driver,
    peers_driver, check_driver, register_driver;

const struct driver *const drivers[] = {&probe_driver, &info_driver,      &endpoint_driver,
                                        &am_driver,    &libfabric_driver, &peers_driver,
                                        &check_driver, &register_driver,  NULL};
