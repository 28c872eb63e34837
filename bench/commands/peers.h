#ifndef BENCH_COMMANDS_PEERS_H
#define BENCH_COMMANDS_PEERS_H

#include "harness/bench.h"

/* Reports the heap bytes that an idle peer takes, against a raw address vector's. Returns how many
 * peers the provider took. */
double report_idle_peer(const struct fabric_info *fabric);

#endif
