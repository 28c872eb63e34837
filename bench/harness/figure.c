#include "harness/figure.h"

static const struct column columns[] = {
    {"measure", "measure", COLUMN_TEXT},     {"size", "size", COLUMN_BYTES},
    {"ranks", "ranks", COLUMN_NUMBER},       {"subject", "subject", COLUMN_TEXT},
    {"value", "value", COLUMN_NUMBER},       {"unit", "unit", COLUMN_TEXT},
    {"baseline", "against", COLUMN_TEXT},    {"baseline_value", "value", COLUMN_NUMBER},
    {"excess", "excess", COLUMN_NUMBER},     {"ratio", "ratio", COLUMN_NUMBER},
    {"ratio_low", "q1", COLUMN_NUMBER},      {"ratio_high", "q3", COLUMN_NUMBER},
    {"verified", "verified", COLUMN_NUMBER}, {"rounds", NULL, COLUMN_NUMBER}};

const struct layout figure_layout = {
    columns, FCX_COUNT(columns),
    "Timed figures are medians over alternating rounds. ratio is subject / against,\n"
    "and half of the rounds' ratios lie between q1 and q3. excess is subject - against."};

struct figure figure_init(const char *measure, const char *subject, double value, const char *unit)
{
    return (struct figure){measure, subject, NULL, unit, NAN, NAN, NAN,
                           NAN,     value,   NAN,  NAN,  NAN, NAN, NAN};
}

void figure_report(const struct fabric_info *fabric, const struct figure *figure)
{
    const struct cell cells[FCX_COUNT(columns)] = {
        {.text = figure->measure},     {.number = figure->size},
        {.number = figure->ranks},     {.text = figure->subject},
        {.number = figure->value},     {.text = figure->unit},
        {.text = figure->baseline},    {.number = figure->baseline_value},
        {.number = figure->excess},    {.number = figure->ratio},
        {.number = figure->ratio_low}, {.number = figure->ratio_high},
        {.number = figure->verified},  {.number = figure->rounds}};
    report_row(fabric, cells);
}
