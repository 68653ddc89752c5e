package sqlrows

import "github.com/keeptil/keeptil/internal/sqldb"

// catalogQueries give the rows of a Catalog: columnRow, keyRow with each table's primary key first, and linkRow.
var catalogQueries = map[sqldb.Dialect]struct{ columns, keys, foreignKeys string }{
	sqldb.Postgres: {
		// Bit 8 of tgtype is DELETE.
		columns: `WITH tables AS MATERIALIZED (
				SELECT c.oid, nspname, relname, relkind = 'p' AS partitioned,
					CASE WHEN relkind = 'r' AND EXISTS (SELECT FROM pg_inherits WHERE c.oid IN (inhparent, inhrelid))
						THEN 'uses table inheritance, in which one row is in several tables and no key is unique' ELSE '' END AS obstacle,
					NOT EXISTS (SELECT FROM pg_class part
						WHERE part.oid = ANY (c.oid || CASE WHEN c.relkind = 'p' THEN ARRAY(SELECT relid::oid FROM pg_partition_tree(c.oid)) END)
						AND (part.relkind = 'f' OR part.relhasrules
							OR EXISTS (SELECT FROM pg_trigger WHERE tgrelid = part.oid AND NOT tgisinternal AND tgtype & 8 <> 0))) AS plain
				FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
				WHERE relkind IN ('r', 'p') AND NOT relispartition AND nspname !~ '^pg_' AND nspname <> 'information_schema')
			SELECT nspname, relname, obstacle, plain, partitioned, attname, base.typname, format_type(base.oid, -1), NOT (attnotnull OR own.typnotnull), attgenerated <> '',
				base.typname IN ('citext', 'uuid') OR coalesce((SELECT NOT collisdeterministic FROM pg_collation WHERE oid = attcollation), false), false
			FROM tables JOIN pg_attribute ON attrelid = tables.oid JOIN pg_type own ON own.oid = atttypid
				JOIN pg_type base ON base.oid = CASE WHEN own.typtype = 'd' THEN own.typbasetype ELSE own.oid END
			WHERE attnum > 0 AND NOT attisdropped ORDER BY nspname, relname, attnum`,
		keys: `SELECT nspname, relname, indexrelid::text, indisprimary, attname
			FROM pg_index JOIN pg_class c ON c.oid = indrelid JOIN pg_namespace n ON n.oid = relnamespace,
				unnest(indkey) WITH ORDINALITY k(number, position), pg_attribute
			WHERE indisunique AND indisvalid AND indpred IS NULL AND indexprs IS NULL AND position <= indnkeyatts
				AND attrelid = indrelid AND attnum = number AND nspname !~ '^pg_' AND NOT relispartition
			ORDER BY nspname, relname, indisprimary DESC, indexrelid, position`,
		// A foreign key of a partition counts as its table's.
		foreignKeys: `SELECT k.oid::text, cn.nspname, c.relname, ca.attname, pn.nspname, p.relname, pa.attname
			FROM pg_constraint k CROSS JOIN unnest(conkey, confkey) WITH ORDINALITY u(child, parent, position)
				JOIN pg_attribute ca ON ca.attrelid = conrelid AND ca.attnum = child
				JOIN pg_attribute pa ON pa.attrelid = confrelid AND pa.attnum = parent
				JOIN pg_class c ON c.oid = coalesce(pg_partition_root(conrelid), conrelid) JOIN pg_namespace cn ON cn.oid = c.relnamespace
				JOIN pg_class p ON p.oid = coalesce(pg_partition_root(confrelid), confrelid) JOIN pg_namespace pn ON pn.oid = p.relnamespace
			WHERE contype = 'f' AND conparentid = 0 ORDER BY k.oid, position`,
	},
	sqldb.MySQL: {
		// MySQL hides the foreign keys of a table on which the user has no privilege, and lets them cascade all the same.
		// A user who sees the keys of the server's own tables has a privilege on every table.
		columns: `SELECT c.table_schema, c.table_name,
				CASE WHEN t.table_type = 'SYSTEM VERSIONED' THEN 'is system-versioned, so it keeps the rows that are deleted'
					WHEN t.engine <> 'InnoDB' THEN CONCAT('is a ', t.engine, ' table, and only InnoDB has the transactions that keeptil needs')
					WHEN NOT EXISTS (SELECT 1 FROM information_schema.key_column_usage WHERE table_schema = 'mysql' AND table_name = 'db')
						AND NOT EXISTS (SELECT 1 FROM information_schema.key_column_usage WHERE table_schema = 'sys' AND table_name = 'sys_config')
					THEN 'may have foreign keys that MySQL hides from this user; GRANT REFERENCES ON *.* shows them, and no data' ELSE '' END,
				0, 0, column_name, data_type, IF(data_type = 'decimal', CONCAT('DECIMAL(', numeric_precision, ',', numeric_scale, ')'), ''),
				is_nullable = 'YES', COALESCE(generation_expression, '') <> '', COALESCE(collation_name LIKE '%!_ci' ESCAPE '!', 0), extra LIKE '%on update%'
			FROM information_schema.columns c JOIN information_schema.tables t ON CAST(t.table_name AS BINARY) = CAST(c.table_name AS BINARY)
			WHERE c.table_schema = DATABASE() AND t.table_schema = DATABASE() AND t.table_type IN ('BASE TABLE', 'SYSTEM VERSIONED')
			ORDER BY c.table_name, ordinal_position`,
		keys: `SELECT table_schema, table_name, index_name, index_name = 'PRIMARY', COALESCE(column_name, '')
			FROM information_schema.statistics WHERE table_schema = DATABASE() AND non_unique = 0
			ORDER BY CAST(table_name AS BINARY), index_name <> 'PRIMARY', index_name, seq_in_index`,
		foreignKeys: `SELECT constraint_name, table_schema, table_name, column_name, referenced_table_schema, referenced_table_name, referenced_column_name
			FROM information_schema.key_column_usage WHERE referenced_table_name IS NOT NULL AND DATABASE() IN (table_schema, referenced_table_schema)
			ORDER BY table_schema, CAST(table_name AS BINARY), constraint_name, ordinal_position`,
	},
	sqldb.SQLite: {
		columns: `SELECT 'main', m.name, '', 0, 0, c.name, c.type, '', NOT c."notnull", c.hidden > 0,
				EXISTS (SELECT 1 FROM pragma_index_list(m.name) i, pragma_index_xinfo(i.name) x WHERE x.name = c.name AND upper(x.coll) = 'NOCASE'), 0
			FROM ` + sqliteTables + ` m, pragma_table_xinfo(m.name) c ORDER BY m.name, c.cid`,
		keys: `SELECT 'main', owner, name, name = '', field FROM (
				SELECT m.name AS owner, '' AS name, c.name AS field, c.pk AS position FROM ` + sqliteTables + ` m, pragma_table_info(m.name) c WHERE c.pk > 0
				UNION ALL SELECT m.name, i.name, coalesce(x.name, ''), x.seqno FROM ` + sqliteTables + ` m, pragma_index_list(m.name) i, pragma_index_info(i.name) x
				WHERE i."unique" AND NOT i.partial AND i.origin <> 'pk')
			ORDER BY owner, name, position`,
		// A foreign key that names no columns leads to the primary key.
		foreignKeys: `SELECT f.id, 'main', m.name, f."from", 'main', f."table",
				coalesce((SELECT name FROM pragma_table_xinfo(f."table") WHERE name = f."to" COLLATE NOCASE OR f."to" IS NULL AND pk = f.seq + 1), '')
			FROM ` + sqliteTables + ` m, pragma_foreign_key_list(m.name) f ORDER BY m.name, f.id, f.seq`,
	},
}

const sqliteTables = `(SELECT name FROM pragma_table_list WHERE schema = 'main' AND type = 'table' AND name NOT LIKE 'sqlite!_%' ESCAPE '!')`
