from fedmm.cli import app

app(prog_name="fedmm")
