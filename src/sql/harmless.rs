//! Words that may stand before a parenthesis and are known to leave nothing in a backend's session.

use std::collections::HashSet;
use std::sync::LazyLock;

const KEYWORDS: &str = "all and any array as between by case check conflict cube default distinct else except exclude \
    exists filter from group having ilike in intersect is join key lateral like limit materialized not offset on or over \
    partition pivot qualify replace returning rollup row sample select set sets some tablesample then union unique \
    unpivot using values when where window with";

const TYPES: &str = "binary bigint bit char character datetime decimal double enum float int integer interval map \
    numeric nvarchar smallint struct tinyint varbinary varchar varying";

const FUNCTIONS: &str = "abs acos add_months age any_value approx_count_distinct approx_quantile arg_max arg_min \
    array_agg array_contains array_length array_to_string ascii asin atan atan2 avg bit_and bit_length bit_or bool_and \
    bool_or btrim cardinality cast cbrt ceil ceiling char_length character_length chr coalesce collect_list collect_set \
    concat concat_ws contains convert corr cos cot count count_if covar_pop covar_samp cume_dist curdate current_catalog \
    current_database current_date current_schema current_schemas current_setting current_timestamp current_user database \
    date date_add date_bin date_diff date_format date_part date_sub date_trunc datediff datepart day dayname dayofmonth \
    dayofweek dayofyear decode degrees dense_rank encode ends_with epoch epoch_ms every exp explode extract first \
    first_value floor format from_unixtime gen_random_uuid generate_series greatest group_concat grouping hash hex hour if \
    ifnull iif initcap instr isnan isnull json_agg json_array json_build_array json_build_object json_extract \
    json_extract_string json_object jsonb_agg jsonb_build_object julianday lag last last_day last_value lcase lead least \
    left len length list list_value listagg ln locate log log10 log2 lower lpad ltrim make_date make_timestamp max max_by \
    md5 median min min_by minute mod mode month monthname now nth_value ntile nullif nvl octet_length overlay \
    percent_rank percentile percentile_approx percentile_cont percentile_disc pg_backend_pid pg_sleep pg_typeof pi \
    position pow power printf quantile quantile_cont quarter radians rand random range rank read_csv read_json \
    read_parquet regexp_extract regexp_like regexp_match regexp_matches regexp_replace remote_query repeat reverse right \
    round row_number row_to_json rpad rtrim second sha1 sha2 sha256 sign sin sleep sleep_ms split split_part sqrt \
    starts_with stddev stddev_pop stddev_samp str_to_date strftime string_agg string_split string_to_array strpos strptime \
    substr substring sum tan time time_bucket timestamp timestampadd timestampdiff timezone to_char to_date to_json \
    to_number to_timestamp translate trim trunc try_cast typeof ucase unhex unix_timestamp unnest upper uuid var_pop \
    var_samp variance version week width_bucket year";

static WORDS: LazyLock<HashSet<&str>> =
    LazyLock::new(|| [KEYWORDS, TYPES, FUNCTIONS].into_iter().flat_map(str::split_whitespace).collect());

pub fn contains(name: &str) -> bool {
    WORDS.contains(name.to_ascii_lowercase().as_str())
}
