"""One study a file: settings become jobs, and jobs become rows."""
