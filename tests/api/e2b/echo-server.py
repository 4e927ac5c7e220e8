import asyncio

import tornado.web
import tornado.websocket


class Echo(tornado.websocket.WebSocketHandler):
    def open(self):
        self.write_message("welcome")

    def on_message(self, message):
        self.write_message(message, binary=True)

    def on_close(self):
        print("closed", self.close_code, flush=True)


async def main():
    tornado.web.Application([("/", Echo)]).listen(8080)
    print("listening", flush=True)
    await asyncio.Event().wait()


asyncio.run(main())
