"""Programs that run in a child process and write their answer as JSON. They import nothing of Modelspan."""
