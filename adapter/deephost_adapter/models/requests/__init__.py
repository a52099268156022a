"""What is stored is not what is sent: each request is rendered from the history for the endpoint at hand."""
