package sample

import (
	"strings"

	"github.com/keeptil/keeptil/internal/sqldb"
)

// layout has the tables of format 1.0. A column is a number unless marked: $ text, ? boolean, @ time, # UUID, ! primary key.
var layout = map[string]string{
	"metadata":                     "$key $value $scope scope_id",
	"snapshot":                     "!snapshot_id @snapshot_time schema_version next_catalog_id next_file_id",
	"snapshot_changes":             "!snapshot_id $changes_made $author $commit_message $commit_extra_info",
	"schema":                       "!schema_id #schema_uuid " + span + " $schema_name " + place,
	"schema_versions":              "begin_snapshot schema_version table_id",
	"table":                        "table_id #table_uuid " + span + " schema_id $table_name " + place,
	"table_stats":                  "table_id record_count next_row_id file_size_bytes",
	"table_column_stats":           "table_id column_id ?contains_null ?contains_nan $min_value $max_value $extra_stats",
	"view":                         "view_id #view_uuid " + span + " schema_id $view_name $dialect $sql $column_aliases",
	"tag":                          "object_id " + span + " $key $value",
	"column_tag":                   "table_id column_id " + span + " $key $value",
	"column_mapping":               "mapping_id table_id $type",
	"name_mapping":                 "mapping_id column_id $source_name target_field_id parent_column ?is_partition",
	"file_column_stats":            "data_file_id table_id column_id " + statistics,
	"file_variant_stats":           "data_file_id table_id column_id $variant_path $shredded_type " + statistics,
	"file_partition_value":         "data_file_id table_id partition_key_index $partition_value",
	"files_scheduled_for_deletion": "data_file_id " + place + " @schedule_start",
	"partition_info":               "partition_id table_id " + span,
	"partition_column":             "partition_id table_id partition_key_index column_id $transform",
	"inlined_data_tables":          "table_id $table_name schema_version",
	"macro":                        "schema_id macro_id $macro_name " + span,
	"macro_impl":                   "macro_id impl_id $dialect $sql $type",
	"macro_parameters":             "macro_id impl_id column_id $parameter_name $parameter_type $default_value $default_value_type",
	"sort_info":                    "sort_id table_id " + span,
	"sort_expression":              "sort_id table_id sort_key_index $expression $dialect $sort_direction $null_order",
	"column": "column_id " + span + " table_id column_order $column_name $column_type $initial_default $default_value " +
		"?nulls_allowed parent_column $default_value_type $default_value_dialect",
	"data_file": "!data_file_id table_id " + span + " file_order " + place + " $file_format record_count file_size_bytes footer_size " +
		"row_id_start partition_id $encryption_key mapping_id partial_max",
	"delete_file": "!delete_file_id table_id " + span + " data_file_id " + place + " $format delete_count file_size_bytes footer_size " +
		"$encryption_key partial_max",
}

const (
	span       = "begin_snapshot end_snapshot"
	place      = "$path ?path_is_relative"
	statistics = "column_size_bytes value_count null_count $min_value $max_value ?contains_nan $extra_stats"
)

// columnList spells a layout with the types that the extension uses in that database.
func columnList(dialect sqldb.Dialect, columns string) string {
	types := map[string]string{"": "BIGINT", "!": "BIGINT PRIMARY KEY", "$": "VARCHAR", "?": "BOOLEAN", "@": "TIMESTAMPTZ", "#": "UUID"}
	switch dialect {
	case sqldb.SQLite:
		types["?"], types["@"], types["#"] = "BIGINT", "VARCHAR", "VARCHAR"
	case sqldb.MySQL:
		types["$"], types["@"], types["#"] = "TEXT", "TIMESTAMP NULL", "VARCHAR(36)"
	case sqldb.Postgres, sqldb.DuckDB:
	}
	var list []string
	for column := range strings.FieldsSeq(columns) {
		name := strings.TrimLeft(column, "$?@#!")
		list = append(list, dialect.Quote(name)+" "+types[strings.TrimSuffix(column, name)])
	}
	return strings.Join(list, ", ")
}
