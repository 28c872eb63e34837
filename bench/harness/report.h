/* The output: rows, written at the end as an aligned table, as JSON or as CSV. */
#ifndef BENCH_REPORT_H
#define BENCH_REPORT_H

#include "harness/bench.h"

#include <math.h>

/* Raised when a key goes away or changes its meaning. */
#define REPORT_FORMAT_VERSION 1

enum column_kind {
    COLUMN_TEXT,
    COLUMN_REMARK, /* long text, which the table puts straight after the row's last value */
    COLUMN_NUMBER,
    COLUMN_BYTES /* a number that the table shows as "4 KiB" */
};

struct column {
    const char *key;   /* in JSON and CSV */
    const char *title; /* in the table; NULL leaves it out there */
    enum column_kind kind;
};

struct layout {
    const struct column *columns;
    size_t count;
    const char *legend; /* under the table; may be NULL */
};

/* NULL text and NAN mean that there is no value. */
struct cell {
    const char *text;
    double number;
};

void report_begin(const struct layout *chosen);

/* Copies one cell for each column. Rows with a site stand under its heading in the table, and get
 * its fields in JSON and CSV; give one for every row of a layout, or for none. */
void report_row(const struct fabric_info *fabric, const struct cell *cells);

/* Has the run exit with status 1, though it goes on. */
void report_failure(void);

/* Shows what is going on, if standard error is a terminal. */
void report_progress(const char *format, ...) __attribute__((format(printf, 1, 2)));

/* Writes the rows so far, with the `error` that cut the run short or NULL. Returns the exit status.
 */
int report_end(const char *error);

#endif
