/* The command line, and the three forms of output. */
#include "bench/bench.h"
#include "support/scripted.h"

#include <fabctx/base.h>

#include <ctype.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

TestSuite(usage, .timeout = 300);

Test(usage, help_names_every_command_and_option)
{
    static const char *const words[] = {"info",     "latency",  "rate",       "bandwidth",
                                        "overhead", "check",    "--provider", "--nic",
                                        "--sizes",  "--verify", "--json",     "--csv"};
    const struct outcome *help = exited_with(0, shell("fabctx-bench --help"));
    for (size_t i = 0; i < sizeof(words) / sizeof(*words); i++)
        assert_contains(help->out, words[i]);
}

Test(usage, each_command_has_help_of_its_own)
{
    static char names[512];
    snprintf(names, sizeof(names), "%.500s",
             exited_with(0, shell("fabctx-bench help | sed -n '/^Commands:/,/^$/s/^  //p' | "
                                  "cut -d ' ' -f 1"))
                 ->out);
    assert_contains(names, "check");
    for (char *rest, *name = strtok_r(names, "\n", &rest); name;
         name = strtok_r(NULL, "\n", &rest)) {
        char usage[64];
        snprintf(usage, sizeof(usage), "Usage: fabctx-bench %s [OPTION...]\n\n", name);
        const char *help = exited_with(0, shell("fabctx-bench %s --help", name))->out;
        assert_contains(help, usage);
        cr_assert(isupper((unsigned char)help[strlen(usage)]), "%s has no description", name);
        cr_assert_eq(!strstr(help, "--flood"), strcmp(name, "am") != 0);
    }
    const char *both = exited_with(0, shell("fabctx-bench help info bandwidth"))->out;
    assert_contains(both, "why");
    assert_contains(both, "default size is 1M");
    cr_assert_null(strstr(exited_with(0, shell("fabctx-bench -h info"))->out, "--sizes"));
    assert_contains(exited_with(2, shell("fabctx-bench help latnecy"))->err, "no command");
}

Test(usage, the_version_is_the_librarys)
{
    char line[64];
    snprintf(line, sizeof(line), "fabctx-bench %s\n", fabctx_version());
    cr_assert_str_eq(exited_with(0, shell("fabctx-bench --version"))->out, line);
    cr_assert_str_eq(exited_with(0, shell("fabctx-bench rate --version"))->out, line);
}

Test(usage, bad_usage_is_refused_with_its_cause)
{
    static const char *const cases[][2] = {{"", "name a command"},
                                           {"latnecy", "the commands are: info latency"},
                                           {"rate --bogus", "no option --bogus"},
                                           {"rate --sizes", "--sizes needs a value"},
                                           {"rate --sizes 8,4q", "not \"4q\""},
                                           {"rate --sizes -1", "not \"-1\""},
                                           {"rate --sizes 2G", "from 0 to 1G"},
                                           {"rate --sizes 99999999999999999999", "from 0 to 1G"},
                                           {"rate --sizes 8,,16", "--sizes takes values"},
                                           {"rate --sizes 8-", "not \"8-\""},
                                           {"rate --sizes 8-16-32", "not \"8-16-32\""},
                                           {"rate --sizes 1.5k", "not \"1.5k\""},
                                           {"rate --sizes 8-2G", "from 0 to 1G"},
                                           {"rate --sizes 1M-8", "smaller end first"},
                                           {"rate --sizes 0-1G,8", "at most 32 sizes"},
                                           {"rate --provider ''", "--provider takes values"},
                                           {"rate --rounds 0", "from 1 to"},
                                           {"rate --window 1e3", "whole number"},
                                           {"rate --json --csv", "exclude each other"},
                                           {"info rate", "different tables"}};
    for (size_t i = 0; i < sizeof(cases) / sizeof(*cases); i++) {
        const struct outcome *outcome = exited_with(2, shell("fabctx-bench %s", cases[i][0]));
        assert_contains(outcome->err, cases[i][1]);
        cr_assert_str_empty(outcome->out);
    }
}

Test(usage, unknown_names_are_refused_with_those_that_exist)
{
    assert_contains(exited_with(1, shell("fabctx-bench rate --provider smh"))->err, "shm");
    assert_contains(exited_with(1, shell("fabctx-bench info --provider smh"))->err, "shm");
    assert_contains(exited_with(1, shell("fabctx-bench rate --provider tcp --nic xyz"))->err,
                    " lo");
}

Test(usage, a_provider_that_was_passed_over_is_named)
{
    script_provider("opx", "nics=hfi1_0 fail=fi_domain");
    script_provider("cxi", "nics=cxi0");
    const struct outcome *outcome = exited_with(
        0, shell("env -u FABCTX_NIC FI_PROVIDER=^psm2 fabctx-bench latency --json " BRIEFLY));
    assert_contains(outcome->err, "cxi is used, since opx did not open (fi_domain failed");
    assert_json(outcome, ".ok and all(.rows[]; .provider == \"cxi\")");
}

Test(usage, opx_is_measured_on_any_card_or_on_the_named_one)
{
    script_provider("opx", "nics=hfi1_0,hfi1_1");
    assert_json(exited_with(0, shell("env -u FABCTX_NIC fabctx-bench latency --provider opx "
                                     "--json " BRIEFLY)),
                ".rows[0].nic == \"any\"");
    assert_json(
        exited_with(0, shell("fabctx-bench latency --provider opx --nic hfi1_1 --json " BRIEFLY)),
        ".rows[0].nic == \"hfi1_1\"");
}

Test(usage, an_odd_number_of_ranks_makes_no_pairs)
{
    assert_contains(exited_with(1, shell("fabctx-bench rate --ranks 3"))->err, "an even number");
}

Test(usage, a_launcher_without_pmix_is_refused)
{
    assert_contains(exited_with(1, shell("PMI_SIZE=2 fabctx-bench rate"))->err, "--mpi=pmix");
}

Test(usage, names_and_sizes_are_taken_as_people_type_them)
{
    assert_json(
        exited_with(0, shell("fabctx-bench RATE --provider ' SHM ' --json " BRIEFLY
                             " --sizes '0, 4k,4K,4KiB,1 MB'")),
        "all(.rows[]; .provider == \"shm\") and "
        "[.rows[] | select(.subject == \"fabctx_send\" and .baseline == \"fi_tsend\") | .size] == "
        "[0, 4096, 4096, 4096, 1048576]");
}

Test(usage, a_range_of_sizes_doubles)
{
    assert_json(
        exited_with(0, shell("fabctx-bench rate --provider shm --json " BRIEFLY
                             " --sizes '0-2,24 : 100,7,1k..2KiB'")),
        "[.rows[] | select(.subject == \"fabctx_send\" and .baseline == \"fi_tsend\") | .size] == "
        "[0, 1, 2, 24, 48, 96, 7, 1024, 2048]");
}

Test(usage, a_failure_keeps_earlier_rows_and_leaves_valid_json)
{
    assert_json(exited_with(1, shell("fabctx-bench latency --json " BRIEFLY
                                     " --provider \"shm,$(printf 'a\"b\\\\c\\001\\377')\"")),
                ".format_version == 1 and .ok == false and (.rows | length) > 0 and "
                "(.error | contains(\"a\"))");
}

Test(usage, the_table_names_the_medium_and_is_aligned)
{
    const char *table = exited_with(0, shell("fabctx-bench rate --provider shm " BRIEFLY))->out;
    assert_contains(table, "over shared memory");
    const char *titles = strstr(table, "  measure"), *row = strstr(table, "  rate");
    cr_assert(titles && row);
    cr_assert_eq(strstr(titles, "against") - titles, strstr(row, "fi_tsend") - row);
}

Test(usage, csv_has_as_many_fields_as_titles)
{
    const char *counts = exited_with(0, shell("fabctx-bench rate --provider shm --csv " BRIEFLY
                                              " | sed 's/\"[^\"]*\"//g' | tr -cd ',\\n' | uniq -c"))
                             ->out;
    assert_contains(counts, " 6 ,,,,");
    cr_assert_eq(strchr(counts, '\n')[1], '\0');
}

Test(usage, a_report_that_cannot_be_written_is_a_failure)
{
    assert_contains(exited_with(1, shell("fabctx-bench info --provider shm >/dev/full"))->err,
                    "cannot write the report");
}

Test(usage, info_lists_what_exists_and_why_the_rest_does_not)
{
    const struct outcome *info = exited_with(0, shell("fabctx-bench info --json"));
    assert_json(info, "any(.rows[]; .provider == \"tcp\" and .nic == \"lo\" and .tag_bits >= 32)");
    assert_json(info, "all(.rows[]; (.missing | length) > 0 or .max_message > 0)");
}

Test(usage, info_on_lo_lists_all_that_opens_there)
{
    const struct outcome *info = exited_with(0, shell("FABCTX_NIC=LO fabctx-bench info --json"));
    char filter[256];
    snprintf(
        filter, sizeof(filter),
        "(\"%s\" | split(\",\")) - [.rows[] | select(.max_message) | .provider] == []",
        available(access("/dev/hfi1_0", F_OK) ? "shm,tcp,ucx" PSM2 PSM2_NATIVE : "shm,tcp,ucx"));
    assert_json(info, filter);
    assert_json(info, "all(.rows[]; .medium != \"network\")");
}
