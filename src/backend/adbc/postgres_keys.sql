-- Each column of the primary and foreign keys that have a table named $1 on either side.
-- A rule's place in 'crnad' is its number in Flight SQL.
SELECT current_database() AS pk_catalog_name, pk_schema.nspname AS pk_db_schema_name, pk.relname AS pk_table_name,
       pk_column.attname AS pk_column_name, pk_index.relname AS pk_key_name,
       current_database() AS fk_catalog_name, fk_schema.nspname AS fk_db_schema_name, fk.relname AS fk_table_name,
       fk_column.attname AS fk_column_name, key.conname AS fk_key_name, part.place AS key_sequence,
       greatest(strpos('crnad', key.confupdtype::text) - 1, 0) AS update_rule,
       greatest(strpos('crnad', key.confdeltype::text) - 1, 0) AS delete_rule
FROM pg_catalog.pg_constraint AS key
CROSS JOIN unnest(key.conkey, key.confkey) WITH ORDINALITY AS part (own, parent, place)
JOIN pg_catalog.pg_class AS pk ON pk.oid = coalesce(nullif(key.confrelid, 0), key.conrelid)
JOIN pg_catalog.pg_namespace AS pk_schema ON pk_schema.oid = pk.relnamespace
JOIN pg_catalog.pg_attribute AS pk_column ON (pk_column.attrelid, pk_column.attnum) = (pk.oid, coalesce(part.parent, part.own))
JOIN pg_catalog.pg_class AS pk_index ON pk_index.oid = key.conindid
LEFT JOIN pg_catalog.pg_class AS fk ON key.contype = 'f' AND fk.oid = key.conrelid
LEFT JOIN pg_catalog.pg_namespace AS fk_schema ON fk_schema.oid = fk.relnamespace
LEFT JOIN pg_catalog.pg_attribute AS fk_column ON (fk_column.attrelid, fk_column.attnum) = (fk.oid, part.own)
WHERE key.contype IN ('p', 'f') AND $1 IN (pk.relname, fk.relname)
