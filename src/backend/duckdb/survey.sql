-- Table functions, version, keywords, then the numeric, string, date and system functions.
SELECT
    string_agg(DISTINCT name, ' ') FILTER (kind = 'table'),
    ltrim(version(), 'v'),
    (SELECT string_agg(upper(keyword_name), ' ') FROM duckdb_keywords() WHERE keyword_category = 'reserved'),
    string_agg(DISTINCT name, ' ' ORDER BY name) FILTER (kind = 'scalar' AND argument = 'DOUBLE'),
    string_agg(DISTINCT name, ' ' ORDER BY name) FILTER (kind = 'scalar' AND argument = 'VARCHAR'),
    string_agg(DISTINCT name, ' ' ORDER BY name) FILTER (kind = 'scalar' AND argument IN ('DATE', 'TIMESTAMP')),
    string_agg(DISTINCT name, ' ' ORDER BY name) FILTER (kind = 'scalar' AND argument IS NULL AND name LIKE 'current%')
FROM (SELECT function_name, function_type, parameter_types[1] FROM duckdb_functions()) AS functions (name, kind, argument)
WHERE kind = 'table' OR name[1] BETWEEN 'a' AND 'z'
