/* The manual's generator and its checks, on a copy of the tree that each test may damage. */
#include "support/shell.h"

#include <criterion/criterion.h>
#include <stdlib.h>

static char folder[] = "/tmp/fabctx-manual-XXXXXX";

static void copy_tree(void)
{
    cr_assert_not_null(mkdtemp(folder));
    unsetenv("MAKEFLAGS");
    exited_with(0, shell("cp -R LICENSE Makefile bench docs include lib providers tests %s && "
                         "mkdir %s/build && cp -R \"$FABCTX_TEST_BUILD\"/lib %s/build",
                         folder, folder, folder));
}

static void remove_tree(void)
{
    shell("rm -rf %s", folder);
}

TestSuite(manual, .init = copy_tree, .fini = remove_tree);

/* The libraries stay as they were built. */
static const struct outcome *make_after(const char *change, const char *goals)
{
    return shell(
        "cd %s && %s && make -s -o build/lib/libfabctx.so -o build/lib/libfabctx-pmix.so %s",
        folder, change, goals);
}

static void assert_refused(const char *change, const char *complaint)
{
    assert_contains(exited_with(2, make_after(change, "doc-check"))->err, complaint);
}

Test(manual, the_tree_passes)
{
    exited_with(0, make_after("true", "doc-check"));
}

Test(manual, a_call_that_does_not_list_its_errors_fails)
{
    assert_refused("sed -i '/Errors:/d' include/fabctx/tagged.h",
                   "fabctx_cancel lacks \"Errors:\"");
}

Test(manual, a_type_member_or_constant_with_no_comment_fails)
{
    assert_refused("sed -i '/uint64_t trace_dropped;/a\\    int bare;' include/fabctx/observe.h",
                   "the member bare has no /** comment");
    assert_refused(
        "sed -i '/^#define FABCTX_AM_IDS/a typedef int fabctx_bare;' include/fabctx/am.h",
        "fabctx_bare has no summary");
    assert_refused("sed -i '/^#define FABCTX_AM_IDS/a #define FABCTX_BARE 1' include/fabctx/am.h",
                   "FABCTX_BARE has no summary");
}

Test(manual, a_call_with_no_comment_fails)
{
    assert_refused("sed -i '/int fabctx_cancel/a FABCTX_API int fabctx_bare(void);' "
                   "include/fabctx/tagged.h",
                   "fabctx_bare has no summary");
    assert_refused("true", "fabctx_bare is declared, but no library exports it");
    assert_refused("sed -i 's/^FABCTX_API int fabctx_bare/int fabctx_bare/' include/fabctx/*.h",
                   "fabctx_bare lacks FABCTX_API");
}

Test(manual, an_exported_call_that_no_header_declares_fails)
{
    assert_refused("sed -i '/^FABCTX_API int fabctx_cancel/d' include/fabctx/tagged.h",
                   "fabctx_cancel: it is exported, but no public header");
}

Test(manual, a_stale_reference_fails_until_it_is_made_again)
{
    assert_refused("sed -i 's/The string is static/The string is eternal/' include/fabctx/base.h",
                   "docs/reference.md is out of date");
    exited_with(0, make_after("true", "reference doc-check"));
    exited_with(0, shell("grep -q eternal %s/docs/reference.md", folder));
}

Test(manual, settings_and_their_page_must_agree)
{
    assert_refused("echo 'read_size(\"FABCTX_NEW_CAP\");' >lib/new.h",
                   "lib/new.h:1: the variable FABCTX_NEW_CAP is not in docs/settings.md");
    assert_refused(
        "sed -i '/size_t am_memory/a\\    /** Two. */\\n    int second;' include/fabctx/ep.h",
        "the option second is not in");
    assert_refused("sed -i 's/16 MiB/17 MiB/' docs/settings.md",
                   "does not give am_memory the default 16 MiB");
    assert_refused("echo '`FABCTX_GONE`' >>docs/settings.md", "nothing reads FABCTX_GONE");
}

/* The text of a man page in section 3, without bold or underlining. */
static const char *rendered(const char *name)
{
    return exited_with(0, shell("mandoc -Tascii -Owidth=400 %s/build/man/man3/%s.3 | "
                                "sed 's/.\\x08//g'",
                                folder, name))
        ->out;
}

Test(manual, every_call_type_and_command_has_a_well_formed_page)
{
    exited_with(0, make_after("true", "man build/exported"));
    exited_with(
        0, shell("cd %s/build && test $(wc -l <exported) -gt 70 && "
                 "while read -r call; do test -s man/man3/$call.3 || exit; done <exported && "
                 "test $(ls man/man1 | grep -c -v mpirun) -eq 3 && mandoc -Tlint man/man?/* >&2",
                 folder));

    /* Each struct and callback type has a page, to which the page of some call refers. */
    exited_with(0, shell("cd %s/build && sed -n -E -e 's/^struct (fabctx_[a-z_]+)( \\{|;)$/\\1/p' "
                         "-e 's/^typedef [a-z]+ (fabctx_[a-z_]+)\\(.*/\\1/p' ../include/fabctx/*.h "
                         ">types && test $(wc -l <types) -gt 20 && "
                         "sed 's|.*|man/man3/&.3|' exported | xargs cat >calls && "
                         "while read -r type; do test -s man/man3/$type.3 && "
                         "grep -q -F \"\\\\fB$type\\\\fR(3)\" calls || "
                         "{ echo $type >&2; exit 1; }; done <types",
                         folder));

    const char *page = rendered("fabctx_ep_open");
    assert_contains(page, "fabctx_ep_open - open an endpoint");
    assert_contains(page, "int fabctx_ep_open(const struct fabctx_ep_opts *opts,");
    assert_contains(page, "ERRORS\n       o -ENODEV: The provider or the NIC does not exist");
    page = rendered("fabctx_ep_opts");
    assert_contains(page, "int64_t connect_timeout_ms;");
    assert_contains(page, "am_memory: The limit on the buffers of active messages, in bytes.");
    assert_contains(page, "FABCTX_RANK_LIMIT (1u << 24): Every rank");
    assert_contains(page, "fabctx_ep_open(3)");
}

Test(manual, without_lowdown_the_man_pages_are_left_out)
{
    const char *goals = "install-man install-doc LOWDOWN=no-such-command DESTDIR=root PREFIX=/usr";
    assert_contains(exited_with(0, make_after("true", goals))->err, "The man pages are left out");
    exited_with(0, shell("cd %s/root/usr/share && test ! -e man && "
                         "test -s doc/fabctx/docs/reference.md",
                         folder));
}

/* Each quoted line of the page is an error text of the library, with ... for what varies. */
Test(manual, troubleshooting_quotes_real_errors)
{
    const char *command = "sh tests/manual/quotes.sh";
    exited_with(0, shell("cd %s && %s", folder, command));
    assert_contains(exited_with(1, shell("cd %s && echo '> ...: the moon is full' "
                                         ">>docs/troubleshooting.md && %s",
                                         folder, command))
                        ->out,
                    "the moon is full");
}

Test(manual, the_list_of_skipped_tests_agrees_with_the_tests)
{
    const struct outcome *outcome =
        exited_with(1, shell("cd %s && sed -i '/UCX starts a thread/d' docs/tested.md && "
                             "echo '`open::long_gone`' >>docs/tested.md && "
                             "sh tests/manual/quotes.sh",
                             folder));
    assert_contains(outcome->out, "lacks this reason for a skip: UCX starts a thread");
    assert_contains(outcome->out, "names a test that does not exist: open::long_gone");
}
