"""Time-to-result benchmark for training algorithms. Its public interface is the command line."""
