/* Which of a host's IP addresses an endpoint takes, in network namespaces of the tests' own. */
#include "support/op.h"
#include "support/shell.h"

#include <arpa/inet.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

TestSuite(addresses, .timeout = 120);

static void enter_namespace(void)
{
    if (unshare(CLONE_NEWNET) != 0) {
        const char *ci = getenv("CI");
        cr_assert(!ci || strcmp(ci, "true") != 0,
                  "CI must run as root, to make network namespaces");
        cr_skip_test("making network namespaces needs root");
    }
    unsetenv("FABCTX_NIC");
    if (shell("ip link set lo up && ip -6 address show lo | grep ::1")->status)
        cr_skip_test("this host has no IPv6");
}

/* Makes an interface that has just these addresses, and waits until libfabric would list it. */
static void add_interface(const char *name, const char *addresses)
{
    exited_with(0, shell("set -e; name=%s; ip link add $name type veth peer name $name-end; "
                         "for device in $name $name-end; do "
                         "  ip link set $device addrgenmode none; ip link set $device up; done; "
                         "for address in %s; do case $address in "
                         "  *:*) ip address add $address dev $name nodad;; "
                         "  *) ip address add $address dev $name;; esac; done; "
                         "until ip link show $name | grep -q 'state UP'; do sleep 0.05; done",
                         name, addresses));
}

static const char *address_taken_on(const char *nic)
{
    static char text[INET6_ADDRSTRLEN];
    union {
        struct sockaddr_in in;
        struct sockaddr_in6 in6;
    } address;
    size_t len = sizeof(address);
    struct fabctx_ep_opts opts = {.size = sizeof(opts), .provider = "tcp", .nic = nic};
    struct fabctx_ep *ep;
    CHECK_OK(fabctx_ep_open(&opts, &ep));
    CHECK_OK(fabctx_ep_native_address(ep, &address, &len));
    CHECK_OK(fabctx_ep_close(ep, 0));
    if (address.in.sin_family == AF_INET)
        return inet_ntop(AF_INET, &address.in.sin_addr, text, sizeof(text));
    return inet_ntop(AF_INET6, &address.in6.sin6_addr, text, sizeof(text));
}

Test(addresses, a_routable_one_comes_before_a_link_local_one)
{
    enter_namespace();
    add_interface("wire", "fe80::1/64 fd00:231::1/64");
    add_interface("console", "169.254.3.1/16");
    add_interface("bare", "fe80::2/64");
    cr_assert_str_eq(address_taken_on("wire"), "fd00:231::1");
    cr_assert_str_eq(address_taken_on(NULL), "fd00:231::1");
    cr_assert_str_eq(address_taken_on("console"), "169.254.3.1");
    cr_assert_str_eq(address_taken_on("bare"), "fe80::2");
    cr_assert_str_eq(address_taken_on("lo"), "127.0.0.1");
}

Test(addresses, a_link_local_one_comes_before_loopback)
{
    enter_namespace();
    add_interface("bare", "fe80::2/64");
    cr_assert_str_eq(address_taken_on(NULL), "fe80::2");
}

/* Makes ranks 0 and 1 two hosts, which number their end of the wire differently. */
static void talk_between_hosts(struct rank *rank, bool routable)
{
    char line[512];
    pid_t own = getpid(), other;
    CHECK_OK(unshare(CLONE_NEWNET));
    job_exchange(rank, &own, (int)rank->other, &other, sizeof(other));
    snprintf(line, sizeof(line),
             "ip link add wire index 10 type veth peer name wire index 20 netns %d", other);
    CHECK(rank->id || system(line) == 0);
    job_barrier(rank);
    snprintf(line, sizeof(line),
             "set -e; ip link set lo up; ip link set wire addrgenmode none; ip link set wire up; "
             "for net in fe80 %s; do ip address add $net::%d/64 dev wire nodad; done; "
             "until ip link show wire | grep -q 'state UP'; do sleep 0.05; done",
             routable ? "fd00:231" : "", rank->id + 1);
    CHECK_OK(system(line));
    job_barrier(rank);

    struct fabctx_ep_opts opts = {.size = sizeof(opts), .provider = "tcp", .nic = "wire"};
    job_open(rank, &opts);
    greet(rank);
}

static void talk_with_routable_addresses(struct rank *rank)
{
    talk_between_hosts(rank, true);
}

static void talk_with_link_local_addresses(struct rank *rank)
{
    talk_between_hosts(rank, false);
}

Test(addresses, hosts_with_only_ipv6_can_talk)
{
    enter_namespace();
    job_run(&(struct job){.no_endpoint = true}, talk_with_routable_addresses);
}

Test(addresses, hosts_with_only_link_local_addresses_can_talk)
{
    enter_namespace();
    job_run(&(struct job){.no_endpoint = true}, talk_with_link_local_addresses);
}
