/* How the Open MPI component is selected, and how fabctx-mpirun reaches every rank. */
#include "cluster.h"
#include "support/mpi.h"

#include <string.h>

#define ON_SHM ON_FABCTX "export FABCTX_PROVIDER=shm; "
#define COMPONENT_PATH                                                                             \
    " --mca opal_mca_base_component_path "                                                         \
    "\"SYSTEM_DEFAULT:$FABCTX_TEST_BUILD/lib/fabctx/openmpi\" "

TestSuite(component, .init = require_component, .timeout = 300);

static void refuses(int status, const char *line, const char *cause)
{
    const struct outcome *outcome = shell("%s", line);
    if (status)
        exited_with(status, outcome);
    cr_assert_neq(outcome->status, 0);
    assert_contains(outcome->err, cause);
    cr_assert_null(strstr(outcome->out, "passed"));
}

Test(component, is_not_selected_unasked)
{
    static const char *const selections[] = {"^ofi,psm,psm2", "^fabctx,ofi,psm,psm2"};
    for (size_t i = 0; i < 2; i++)
        assert_contains(exited_with(0, shell("FABCTX_PROVIDER=none " ONE_HOST COMPONENT_PATH
                                             "--mca pml ^ucx --mca btl self,vader --mca mtl %s "
                                             "-np 3 " MPI_CASES " probes",
                                             selections[i]))
                            ->out,
                        "probes passed");
}

Test(component, plain_mpirun_needs_only_its_folder_and_its_name)
{
    const struct outcome *outcome =
        exited_with(0, shell("FABCTX_PROVIDER=shm FABCTX_LOG=info " ONE_HOST COMPONENT_PATH
                             "--mca mtl fabctx -np 3 " MPI_CASES " cancels"));
    assert_contains(outcome->out, "cancels passed");
    /* A rank may compute for longer than the default before it takes its first message. */
    assert_contains(outcome->err, "connect time-out none");
}

Test(component, a_failed_start_ends_the_job_though_another_transport_could_run)
{
    refuses(0,
            "FABCTX_PROVIDER=smh " ONE_HOST COMPONENT_PATH
            "--mca mtl fabctx --mca btl self,vader -np 3 " MPI_CASES " probes",
            "smh");
}

Test(component, one_rank_that_cannot_start_ends_the_job)
{
    refuses(0,
            ON_SHM ONE_HOST " -np 2 " MPI_CASES " probes : -np 1 env FABCTX_PROVIDER=tcp "
                            "FABCTX_NIC=absent0 " MPI_CASES " probes",
            "absent0");
}

Test(component, ranks_on_different_providers_are_refused)
{
    refuses(0,
            ON_SHM ONE_HOST " -np 2 " MPI_CASES " probes : -np 1 env FABCTX_PROVIDER=tcp "
                            "FABCTX_NIC=lo " MPI_CASES " probes",
            "cannot add process");
}

Test(component, the_command_refuses_another_transport)
{
    refuses(2, "fabctx-mpirun --mca pml ob1 true", "--mca pml ob1 would choose another transport");
    refuses(2, "fabctx-mpirun -mca mtl ofi true", "another transport");
    refuses(2, "fabctx-mpirun --mca ompi_pml ob1 true", "another transport");
    refuses(2, "fabctx-mpirun --mca mtl ^ofi,fabctx true", "another transport");
    refuses(2, "fabctx-mpirun", "Usage");
    refuses(127, "FABCTX_MPIRUN=/no/mpirun fabctx-mpirun true", "there is no /no/mpirun");
}

Test(component, other_settings_of_open_mpi_do_not_displace_it)
{
    static const char *const options[] = {"-x OMPI_MCA_pml=ob1", "--mca pml ^ucx --mca mtl ^psm2",
                                          "--mca opal_mca_base_component_path SYSTEM_DEFAULT"};
    for (size_t i = 0; i < sizeof(options) / sizeof(*options); i++)
        assert_contains(
            exited_with(
                0, shell(ON_SHM "FABCTX_LOG=info " ONE_HOST " %s -np 1 " MPI_CASES, options[i]))
                ->err,
            "provider shm of");
}

Test(component, arguments_arrive_as_they_were_typed)
{
    cr_assert_str_eq(
        exited_with(0, shell(ON_SHM ONE_HOST " -np 1 printf '[%%s]' 'a  b' '$HOME' '*' \"'\""))
            ->out,
        "[a  b][$HOME][*][']");
}

Test(component, settings_reach_every_program_on_another_host)
{
    require_namespaces();
    cr_assert_str_eq(
        exited_with(0, shell(ON_FABCTX "show='echo $(hostname) $FABCTX_PROVIDER $FABCTX_NIC "
                                       "$FABCTX_JOB $OMPI_MCA_ompi_mtl'; "
                                       "FABCTX_PROVIDER=tcp FABCTX_NIC=wire FABCTX_JOB='a b' "
                                       "RANKS=3 " TWO_HOSTS " sh -c \"$show\" : -np 1 sh -c "
                                       "\"$show again\" | sort -u"))
            ->out,
        "first tcp wire a b fabctx\nsecond tcp wire a b fabctx\nsecond tcp wire a b fabctx "
        "again\n");
}

Test(component, settings_travel_beside_the_users_own_and_to_an_app_file)
{
    static const char *const ways[] = {
        "echo -x FABCTX_PSM2_SHM >$file; " TWO_HOSTS " --tune $file $show",
        TWO_HOSTS " -x FABCTX_PSM2_SHM $show",
        TWO_HOSTS " --mca mca_base_env_list FABCTX_PSM2_SHM $show",
        "echo \"-H 10.231.0.1:2,10.231.0.2:2 -np 4 -x FABCTX_PSM2_SHM $show\" >$file; " TWO_HOSTS
        " --app $file"};
    require_namespaces();
    /* The user's own variable is one that the remote shell drops, and the command leaves out. */
    for (size_t i = 0; i < sizeof(ways) / sizeof(*ways); i++)
        cr_assert_str_eq(
            exited_with(0,
                        shell(ON_FABCTX "export FABCTX_NIC=wire FABCTX_PSM2_SHM=own; "
                                        "show='printenv FABCTX_NIC FABCTX_PSM2_SHM'; "
                                        "file=$(mktemp); { %s; } | sort | tr '\\n' ' '; rm $file",
                              ways[i]))
                ->out,
            "own own own own wire wire wire wire ");
}

#define ACROSS ON_FABCTX "export FABCTX_PROVIDER=%s FABCTX_NIC=wire; "

static void cases_pass_across_hosts(const char *provider)
{
    require_namespaces();
    const struct outcome *outcome =
        exited_with(0, shell(ACROSS "SPAWN_HOST=10.231.0.2 " TWO_HOSTS " " MPI_CASES
                                    " send_modes cancels wildcards windows spawn",
                             provider));
    assert_contains(outcome->out, "spawn passed");
    /* Two links of the ring cross, and each carries 16 messages of 1.2 MB. */
    assert_crossed(outcome, 38000000);
}

Test(component, two_hosts_on_tcp)
{
    cases_pass_across_hosts("tcp");
}

Test(component, two_hosts_on_ucx)
{
    cases_pass_across_hosts("ucx");
}

Test(component, other_projects_programs_across_two_hosts)
{
    static const char *const runs[] = {"RANKS=4 tests/ompi/run-program hpcc " TWO_HOSTS,
                                       "RANKS=4 tests/ompi/run-program mpi4py " TWO_HOSTS,
                                       "RANKS=2 tests/ompi/run-program netpipe " TWO_HOSTS
                                       " --map-by node"};
    require_namespaces();
    require_program("command -v hpcc && command -v NPopenmpi");
    for (size_t i = 0; i < sizeof(runs) / sizeof(*runs); i++) {
        const struct outcome *outcome = exited_with(0, shell(ACROSS "%s", "tcp", runs[i]));
        assert_contains(outcome->out, " is correct");
        assert_crossed(outcome, 4000000);
    }
}

Test(component, shared_memory_is_refused_across_hosts)
{
    require_namespaces();
    refuses(0, ON_SHM TWO_HOSTS " " MPI_CASES " probes", "host");
}
