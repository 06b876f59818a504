// Command bridge runs database/sql calls for golang.py: one JSON request on each line in, one reply on each line out.
package main

import (
	"context"
	"database/sql"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"strconv"
	"time"

	_ "github.com/apache/arrow-go/v18/arrow/flight/flightsql/driver"
	_ "github.com/go-sql-driver/mysql"
)

type request struct {
	ID         int
	Op         string
	Connection int
	Driver     string
	DSN        string
	SQL        string
	Parameters []any
	Timeout    float64 // seconds; 0 for none
}

// A connection is a pool of one, so that every call meets the same session.
type connection struct {
	db *sql.DB
	tx *sql.Tx
}

type runner interface {
	QueryContext(ctx context.Context, query string, args ...any) (*sql.Rows, error)
	ExecContext(ctx context.Context, query string, args ...any) (sql.Result, error)
}

type bridge map[int]*connection

func main() {
	requests, replies := json.NewDecoder(os.Stdin), json.NewEncoder(os.Stdout)
	requests.UseNumber()
	connections := bridge{}
	for {
		var next request
		if requests.Decode(&next) != nil {
			return
		}
		result, err := connections.run(next)
		reply := map[string]any{"id": next.ID, "result": result}
		if err != nil {
			reply["error"] = err.Error()
		}
		if replies.Encode(reply) != nil {
			return
		}
	}
}

func (b bridge) run(r request) (result any, err error) {
	c := b[r.Connection]
	switch r.Op {
	case "open":
		db, err := sql.Open(r.Driver, r.DSN)
		if err != nil {
			return nil, err
		}
		db.SetMaxOpenConns(1)
		b[r.ID] = &connection{db: db}
		return r.ID, db.Ping()
	case "begin":
		c.tx, err = c.db.Begin()
	case "commit":
		err, c.tx = c.tx.Commit(), nil
	case "rollback":
		err, c.tx = c.tx.Rollback(), nil
	case "close":
		delete(b, r.Connection)
		err = c.db.Close()
	default:
		return c.statement(r)
	}
	return nil, err
}

func (c *connection) statement(r request) (any, error) {
	ctx := context.Background()
	if r.Timeout > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, time.Duration(r.Timeout*float64(time.Second)))
		defer cancel()
	}
	var on runner = c.db
	if c.tx != nil {
		on = c.tx
	}
	for index, parameter := range r.Parameters {
		var err error
		if r.Parameters[index], err = decode(parameter); err != nil {
			return nil, err
		}
	}
	if r.Op == "query" {
		rows, err := on.QueryContext(ctx, r.SQL, r.Parameters...)
		if err != nil {
			return nil, err
		}
		return readAll(rows)
	}
	result, err := on.ExecContext(ctx, r.SQL, r.Parameters...)
	if err != nil {
		return nil, err
	}
	return result.RowsAffected()
}

func readAll(rows *sql.Rows) ([][]any, error) {
	defer rows.Close()
	columns, err := rows.Columns()
	all := [][]any{}
	for err == nil && rows.Next() {
		row, cells := make([]any, len(columns)), make([]any, len(columns))
		for index := range row {
			cells[index] = &row[index]
		}
		err = rows.Scan(cells...)
		for index, value := range row {
			row[index] = encode(value)
		}
		all = append(all, row)
	}
	return all, errors.Join(err, rows.Err())
}

func decode(value any) (any, error) {
	switch value := value.(type) {
	case json.Number:
		return value.Int64()
	case map[string]any:
		for tag, inner := range value {
			return decodeTagged(tag, inner)
		}
	}
	return value, nil
}

func decodeTagged(tag string, value any) (any, error) {
	text := fmt.Sprint(value)
	var whole, nanos int64
	switch tag {
	case "float":
		return strconv.ParseFloat(text, 64)
	case "bytes":
		return hex.DecodeString(text)
	case "date":
		_, err := fmt.Sscan(text, &whole)
		return time.Unix(whole*24*60*60, 0).UTC(), err
	case "time":
		_, err := fmt.Sscan(text, &nanos)
		return time.Unix(0, nanos).UTC(), err
	case "timestamp":
		_, err := fmt.Sscanf(text, "[%d %d]", &whole, &nanos)
		return time.Unix(whole, nanos).UTC(), err
	}
	return text, nil // Go has no decimal type.
}

func encode(value any) any {
	switch value := value.(type) {
	case float32:
		return encode(float64(value))
	case float64:
		return map[string]any{"float": strconv.FormatFloat(value, 'g', -1, 64)}
	case []byte:
		return map[string]any{"bytes": hex.EncodeToString(value)}
	case time.Time:
		return map[string]any{"timestamp": []int64{value.Unix(), int64(value.Nanosecond())}}
	}
	return value
}
