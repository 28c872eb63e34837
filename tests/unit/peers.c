#include "endpoint/peers.h"

#include <criterion/criterion.h>

TestSuite(peers, .timeout = 60);

static uint32_t add(struct fcx_peers *peers, uint32_t rank)
{
    cr_assert_eq(fcx_peers_reserve(peers), 0);
    return fcx_peers_insert(peers, &(struct fcx_peer){.rank = rank}, 0);
}

Test(peers, ranks_are_found_through_growth_and_churn_in_64_bytes_each)
{
    enum {
        COUNT = 20000
    };
    struct fcx_peers peers;
    size_t wrong = 0, largest = 0;
    fcx_peers_init(&peers);
    fcx_peers_want_index(&peers, FCX_BY_RANK);
    for (uint32_t id = 0; id < COUNT; id++) {
        wrong += add(&peers, COUNT + 7 * id) != id;
        size_t bytes = peers.capacity * sizeof(*peers.table) +
                       peers.indexes[FCX_BY_RANK].size * sizeof(uint32_t);
        if (id >= 100 && bytes / peers.count > largest)
            largest = bytes / peers.count;
    }
    for (uint32_t id = 0; id < COUNT; id += 2) {
        peers.table[id].flags = FCX_PEER_REMOVED;
        fcx_peers_forget(&peers, id);
        fcx_peers_vacate(&peers, id);
        wrong += add(&peers, id % 4 ? id : 900000 + id) != id;
    }
    for (uint32_t id = 0; id < COUNT; id++) {
        wrong += fcx_peers_by_rank(&peers, COUNT + 7 * id) != (id % 2 ? id : FABCTX_PEER_ANY);
        wrong += id % 2 == 0 && fcx_peers_by_rank(&peers, id % 4 ? id : 900000 + id) != id;
    }
    cr_assert_eq(wrong, 0);
    cr_assert_leq(largest, 64);
    fcx_peers_destroy(&peers);
}
