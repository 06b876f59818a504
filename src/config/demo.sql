CREATE TABLE airports (code VARCHAR PRIMARY KEY, city VARCHAR NOT NULL, country VARCHAR NOT NULL);
INSERT INTO airports VALUES
    ('AMS', 'Amsterdam', 'Netherlands'), ('GRU', 'São Paulo', 'Brazil'), ('HND', 'Tokyo', 'Japan'),
    ('JFK', 'New York', 'United States'), ('NBO', 'Nairobi', 'Kenya'), ('SYD', 'Sydney', 'Australia'),
    ('ZRH', 'Zürich', 'Switzerland');

-- Made-up flights, the same on every start.
CREATE TABLE flights AS
SELECT
    i::INTEGER + 1 AS id,
    codes[1 + i % 7] AS origin,
    codes[1 + (i + 1 + i // 7 % 6) % 7] AS destination,
    TIMESTAMP '2026-01-01' + to_minutes(i * 53) AS departure,
    (i * i % 97 - 15)::INTEGER AS delay_minutes,
    (79 + i * 37 % 900)::DECIMAL(7, 2) AS fare
FROM range(10000) AS numbers (i), (SELECT list(code ORDER BY code) AS codes FROM airports)
ORDER BY id;
