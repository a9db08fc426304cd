"""Collections of JSON records, their ids, unique fields and transactions."""
