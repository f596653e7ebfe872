reply_to:
  - question
  - mention
